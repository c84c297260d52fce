#include "queue/packing.hpp"

#include <nlohmann/json.hpp>

#include "protocol/codec.hpp"

namespace berth {
namespace {

using Json = nlohmann::json;

// The name of every field, once for both directions. Stored ones must keep theirs.

void fields(auto& field, JobRange& jobs) { field("first", jobs.first)("last", jobs.last); }
void fields(auto& field, Tally& tally) { field("counts", tally.counts); }
void fields(auto& field, Size& size) { field("unit", size.unit)("amount", size.amount); }
void fields(auto& field, ProcessId& process) { field("pid", process.pid)("start", process.start); }
void fields(auto& field, Error& error) { field("code", error.code)("message", error.message); }
void fields(auto& field, IndexRun& run) { field("first", run.first)("step", run.step)("count", run.count); }
void fields(auto& field, Dependency& after) { field("jobs", after.jobs)("on_any_end", after.on_any_end); }

void fields(auto& field, JobLimits& limits) { field("cpus", limits.cpus)("soft_limits", limits.soft_limits); }

void fields(auto& field, Command& command) {
  field("arguments", command.arguments)("visible_as", command.visible_as)("on_cancel", command.on_cancel);
  field("ready", command.ready)("on_demand", command.on_demand)("shell", command.shell);
  field("wants_port", command.wants_port);
}

void fields(auto& field, Submission& given) {
  field("request", given.request)("auto_size", given.auto_size)("command_key", given.command_key);
  field("command", given.command)("folder", given.folder)("environment", given.environment);
  field("umask", given.umask)("array", given.array)("at_once", given.at_once)("retries", given.retries);
  field("after", given.after)("slurm_folder", given.slurm_folder)("limits", given.limits);
}

void fields(auto& field, Job& job) {
  field("ids", job.ids)("submission", job.submission)("name", job.name)("index", job.index);
  field("index_step", job.index_step)("state", job.state)("priority", job.priority)("size", job.size);
  field("size_from", job.size_from)("auto_size", job.auto_size)("gpus", job.gpus)("ram_bytes", job.ram_bytes);
  field("attempts", job.attempts)("queued_ms", job.queued_ms)("started_ms", job.started_ms);
  field("ended_ms", job.ended_ms)("exit_code", job.exit_code)("granted_bytes", job.granted_bytes);
  field("peak_bytes", job.peak_bytes)("devices", job.devices)("reason", job.reason)("detail", job.detail);
  field("in_slurm", job.in_slurm)("slurm_job", job.slurm_job);
}

void fields(auto& field, JobOrder& order) {
  field("job", order.job)("attempt", order.attempt)("index", order.index)("arguments", order.arguments);
  field("submission", order.submission)("granted", order.granted)("broker_pid", order.broker_pid);
  field("record_slot", order.record_slot);
}

void fields(auto& field, Outcome& outcome) {
  field("wait_status", outcome.wait_status)("ended_by", outcome.ended_by)("lingering", outcome.lingering);
  field("start_error", outcome.start_error)("peak", outcome.peak)("overran", outcome.overran);
}

void fields(auto& field, AttemptRecord& record) {
  field("phase", record.phase)("command", record.command)("log_offset", record.log_offset);
  field("ended_ms", record.ended_ms)("outcome", record.outcome)("why", record.why);
  field("folder_is_gone", record.folder_is_gone)("token", record.token);
}

void fields(auto& field, Submit& submit) {
  field("token", submit.token)("submission", submit.submission)("lines", submit.lines);
}
void fields(auto& field, ListJobs& list) {
  field("jobs", list.jobs)("states", list.states)("limit", list.limit)("newest_first", list.newest_first);
}
void fields(auto& field, CountJobs& count) { field("jobs", count.jobs)("follow", count.follow); }
void fields(auto& field, DescribeJob& describe) { field("id", describe.id); }
void fields(auto& field, ActOnJobs& act) {
  field("action", act.action)("jobs", act.jobs)("states", act.states)("ended_before_ms", act.ended_before_ms);
  field("priority", act.priority)("size", act.size)("auto_size", act.auto_size);
}
void fields(auto& /*field*/, StopRunner& /*stop*/) {}
void fields(auto& field, AskSlurm& ask) { field("is_patient", ask.is_patient); }

void fields(auto& field, Submitted& done) { field("jobs", done.jobs)("warnings", done.warnings); }
void fields(auto& field, JobList& list) { field("jobs", list.jobs); }
void fields(auto& field, JobCount& count) {
  field("tally", count.tally)("problem", count.problem)("warning", count.warning);
}
void fields(auto& field, JobDetails& job) {
  field("folder", job.folder)("arguments", job.arguments)("log", job.log)("request", job.request);
}
void fields(auto& field, Acted& acted) {
  field("count", acted.count)("before", acted.before)("running", acted.running);
  field("concerns_slurm", acted.concerns_slurm);
}
void fields(auto& /*field*/, Agreed& /*agreed*/) {}
void fields(auto& field, SlurmSeen& seen) {
  field("problem", seen.problem)("is_unanswered", seen.is_unanswered);
}

class Packer {
 public:
  template <typename T>
  Packer& operator()(const char* name, const T& value) {
    if (Json json = packed(value); !json.is_null()) object_.emplace(name, std::move(json));
    return *this;
  }

  template <typename T>
  static Json packed(const T& value) {
    if constexpr (std::is_scalar_v<T>) {
      return value;
    } else {
      Packer inner;
      // The field lists serve unpacking too, so they take no const; this class changes nothing.
      fields(inner, const_cast<T&>(value));
      return std::move(inner.object_);
    }
  }
  static Json packed(const std::string& bytes) {
    return Json::binary(std::vector<std::uint8_t>(bytes.begin(), bytes.end()));
  }
  static Json packed(const Acquire& request) { return packed(encode(request)); }
  static Json packed(const Granted& granted) { return packed(encode(granted)); }
  template <typename T>
  static Json packed(const std::optional<T>& value) {
    return value ? packed(*value) : Json();
  }
  template <typename T>
  static Json packed(const std::vector<T>& values) {
    Json array = Json::array();
    for (const T& value : values) array.push_back(packed(value));
    return array;
  }
  template <typename... Messages>
  static Json packed(const std::variant<Messages...>& message) {
    Json json = std::visit([](const auto& alternative) { return packed(alternative); }, message);
    json["kind"] = message.index();
    return json;
  }

 private:
  Json object_ = Json::object();
};

// Throws for a value of the wrong type, as the library does.
class Unpacker {
 public:
  explicit Unpacker(const Json& object) : object_(object.get_ref<const Json::object_t&>()) {}

  template <typename T>
  Unpacker& operator()(const char* name, T& value) {
    if (const auto found = object_.find(name); found != object_.end()) read(found->second, value);
    return *this;
  }

  template <typename T>
  static void read(const Json& json, T& value) {
    if constexpr (std::is_scalar_v<T>) {
      json.get_to(value);
    } else {
      Unpacker inner(json);
      fields(inner, value);
    }
  }
  static void read(const Json& json, std::string& bytes) {
    bytes.assign(json.get_binary().begin(), json.get_binary().end());
  }
  static void read(const Json& json, Acquire& request) {
    std::string line;
    read(json, line);
    request = std::get<Acquire>(decode_client_message(line).value());
  }
  static void read(const Json& json, Granted& granted) {
    std::string line;
    read(json, line);
    granted = std::get<Granted>(decode_broker_message(line).value());
  }
  template <typename T>
  static void read(const Json& json, std::optional<T>& value) {
    read(json, value.emplace());
  }
  template <typename T>
  static void read(const Json& json, std::vector<T>& values) {
    values.clear();
    for (const Json& item : json.get_ref<const Json::array_t&>()) read(item, values.emplace_back());
  }
  template <typename... Messages>
  static void read(const Json& json, std::variant<Messages...>& message) {
    const auto kind = json.at("kind").get<size_t>();
    size_t place = 0;
    if (!((place++ == kind && (read(json, message.template emplace<Messages>()), true)) || ...))
      throw std::out_of_range("a kind of message from a later version");
  }

 private:
  const Json::object_t& object_;
};

}  // namespace

template <typename T>
std::string pack(const T& value) {
  std::string bytes;
  Json::to_msgpack(Packer::packed(value), bytes);
  return bytes;
}

template <typename T>
std::optional<T> unpack(std::string_view bytes) {
  try {
    T value;
    Unpacker::read(Json::from_msgpack(bytes.begin(), bytes.end(), false), value);
    return value;
  } catch (const std::exception&) {
    return std::nullopt;
  }
}

template std::string pack(const RunnerRequest&);
template std::string pack(const RunnerReply&);
template std::string pack(const Submission&);
template std::string pack(const JobOrder&);
template std::string pack(const AttemptRecord&);
template std::optional<RunnerRequest> unpack(std::string_view);
template std::optional<RunnerReply> unpack(std::string_view);
template std::optional<Submission> unpack(std::string_view);
template std::optional<JobOrder> unpack(std::string_view);
template std::optional<AttemptRecord> unpack(std::string_view);

}  // namespace berth
