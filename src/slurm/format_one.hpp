#pragma once

#include "slurm/submission.hpp"

namespace berth::slurm {

// Reads the files of a folder that the first release made. Nothing writes this format any more. Each returns
// false if the text is damaged.

bool read_format_one(std::string_view text, Submission& submission);
bool read_format_one(std::string_view text, Batch& batch);
bool read_format_one(std::string_view text, Record& record);

}  // namespace berth::slurm
