#include "slurm/format_one.hpp"

#include "base/text.hpp"
#include "slurm/fields.hpp"

namespace berth::slurm {

namespace {

// Each field is `name:length:value` and a newline. A list repeats its name, and a struct is a value that
// holds fields.
class FormatOneReader {
 public:
  explicit FormatOneReader(std::string_view text) {
    while (!text.empty()) {
      const size_t name_end = text.find(':');
      const size_t length_end = name_end == std::string_view::npos ? name_end : text.find(':', name_end + 1);
      const auto length = length_end == std::string_view::npos
                              ? std::nullopt
                              : to_integer<size_t>(text.substr(name_end + 1, length_end - name_end - 1));
      is_whole = length && *length < text.size() - length_end - 1 && text[length_end + 1 + *length] == '\n';
      if (!is_whole) return;
      fields_.emplace_back(text.substr(0, name_end), text.substr(length_end + 1, *length));
      text.remove_prefix(length_end + *length + 2);
    }
  }

  template <typename T>
  FormatOneReader& operator()(std::string_view name, T& value) {
    for (const auto& [found, text] : fields_) is_whole = is_whole && (found != name || read(text, value));
    return *this;
  }

  template <typename T>
  static bool read(std::string_view text, T& value) {
    if constexpr (std::is_same_v<T, std::string>) {
      value = text;
    } else if constexpr (TextLike<T>) {
      value = T::parse(text);
    } else if constexpr (std::is_scalar_v<T> || std::is_same_v<T, Duration>) {
      value = static_cast<T>(to_integer<std::int64_t>(text).value_or(0));
      return to_integer<std::int64_t>(text).has_value();
    } else if constexpr (requires { value.emplace_back(); }) {
      return read(text, value.emplace_back());
    } else if constexpr (requires { value.has_value(); }) {
      return read(text, value.emplace());
    } else {
      FormatOneReader field(text);
      fields(field, value);
      return field.is_whole;
    }
    return true;
  }

  bool is_whole = true;

 private:
  std::vector<std::pair<std::string_view, std::string_view>> fields_;
};

// That version kept the rest of a JobSpec as options for `berth run`.
void apply_run_option(JobSpec& spec, std::string_view option) {
  const std::string_view name = option.substr(0, option.find('='));
  const std::string_view value = option.substr(std::min(name.size() + 1, option.size()));
  if (name == "--visible-as") spec.command.visible_as = value == "index" ? VisibleAs::index : VisibleAs::uuid;
  if (name == "--on-cancel") spec.command.on_cancel = value;
  if (name == "--ready") spec.command.ready = value;
  if (name == "--on-demand") spec.command.on_demand = value;
  if (name == "--ready-timeout") spec.request.extras.ready_timeout = parse_duration(value).value_or(kForever);
  if (name == "--port") spec.command.wants_port = true;
  if (name == "--start-alone") spec.request.terms.starts_alone = true;
  if (name == "--service") spec.request.terms.service = true;
  if (name == "--untracked") spec.request.terms.untracked = true;
  if (name == "--ignore-gate") spec.request.ignore_gate = true;
}

}  // namespace

bool read_format_one(std::string_view text, Submission& submission) {
  Acquire& request = submission.request;
  std::vector<std::string> run_options;
  FormatOneReader field(text);
  field("name", request.name)("size", request.terms.size)("gpus", request.gpus)("exclusive",
                                                                                request.terms.exclusive);
  field("ram_bytes", request.ram_bytes)("time_limit_ns", request.terms.time_limit)("auto",
                                                                                   submission.auto_size);
  field("peak_key", submission.command_key)("retries", submission.retries)("folder", submission.folder);
  field("variable", submission.environment)("umask", submission.umask)("run_option", run_options);
  slurm_fields(field("argument", submission.command.arguments)("command", submission.commands), submission);
  for (const std::string& option : run_options) apply_run_option(submission, option);
  request.holder = Holder::job;
  request.terms.exclusive = request.terms.exclusive || request.terms.size == Size();
  request.extras.has_ready_command = !submission.command.ready.empty();
  request.extras.has_on_demand_command = !submission.command.on_demand.empty();
  return field.is_whole;
}

bool read_format_one(std::string_view text, Batch& batch) { return FormatOneReader::read(text, batch); }
bool read_format_one(std::string_view text, Record& record) { return FormatOneReader::read(text, record); }

}  // namespace berth::slurm
