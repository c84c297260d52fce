#include "protocol/fields.hpp"

namespace berth {

void write_value(Sink& sink, LeaseName name) {
  write_value(sink, name.value == 0 ? std::nullopt : std::optional(format_lease_id(name.value)));
}

bool read_value(const Source& source, LeaseName name) {
  if (source.is_null()) return true;
  name.value = parse_lease_id(source.text().value_or("")).value_or(0);
  return name.value != 0;
}

void write_value(Sink& sink, LeaseNames names) {
  sink.begin_array();
  for (LeaseId& id : names.values) write_value(sink, LeaseName{id});
  sink.end_array();
}

bool read_value(const Source& source, LeaseNames names) {
  const auto length = source.array_length();
  for (size_t index = 0; index < length.value_or(0); ++index) {
    if (!read_value(source.element(index), LeaseName{names.values.emplace_back()})) return false;
  }
  return length.has_value();
}

void write_value(Sink& sink, ByteCount count) { sink.natural(count.value); }
bool read_value(const Source& source, ByteCount count) {
  return read_value(source, count.value) && count.value <= kMaxBytes;
}

void size_field(FieldWriter& field, const Terms& terms) {
  field(terms.size.unit == Size::Unit::bytes ? "bytes" : "share_ppm", terms.size.amount);
}

void size_field(FieldReader& field, Terms& terms) {
  const bool in_bytes = field.object.member("bytes").has_value();
  if (!in_bytes && !field.object.member("share_ppm")) terms.exclusive = true;
  terms.size.unit = in_bytes ? Size::Unit::bytes : Size::Unit::share;
  const std::string_view key = in_bytes ? "bytes" : "share_ppm";
  field(key, terms.size.amount);
  if (terms.size.amount == 0 || terms.size.amount > (in_bytes ? kMaxBytes : kWholeShare))
    field.object.note_bad_field(key);
}

void read_stored_preemption(const Source& lease, std::optional<EndOrder>& ending) {
  const auto findings = lease.member("findings");
  if (!findings || !findings->is_object()) return;
  std::optional<Time> grace_ends;
  std::string why;
  bool is_by_hand = false;
  FieldReader{*findings}("grace_ends_ns", grace_ends)("why_preempted", why)("preempted_by_hand", is_by_hand);
  if (grace_ends) ending = EndOrder{is_by_hand ? Cause::requeued : Cause::preempted, why, *grace_ends};
}

}  // namespace berth
