"""`berth replay`: its figures against hand-worked cases and a separate simulator, and the files that it reads."""

import csv
import io
import json
import random
import re
from xml.etree import ElementTree

import pytest
from harness import refusal, until

SVG = "{http://www.w3.org/2000/svg}"
HEADER = "arrival,size,duration\n"
# On one 24G card, the second job waits for the first, and the third fits beside the first.
THREE_JOBS = HEADER + "0,16G,100\n10,16G,1200.5\n20,7.5G,30\n"


def run(berth, trace, *options):
    (berth.folder / "jobs.csv").write_bytes(trace if isinstance(trace, bytes) else trace.encode())
    return berth("replay", "jobs.csv", *options)


def replay(berth, trace, *options, cards=1, size="24G"):
    result = run(berth, trace, "--cards", str(cards), "--card-size", size, "--json", *options)
    assert result.returncode == 0, result.stderr
    return {row["policy"]: row for row in json.loads(result.stdout)}


def exported(berth, trace):
    result = run(berth, trace, "--export")
    assert result.returncode == 0, result.stderr
    return list(csv.DictReader(io.StringIO(result.stdout)))


def as_trace(jobs):
    return HEADER + "".join(f"{arrival},{size}G,{duration}\n" for arrival, size, duration in jobs)


def random_jobs(seed, count):
    dice = random.Random(seed)
    arrivals = sorted(dice.randrange(count * 1500) for _ in range(count))
    return [(arrival, dice.randint(1, 24), int(dice.lognormvariate(7.5, 1.6))) for arrival in arrivals]


def reference_waits(jobs, cards, policy):
    """The three baselines with none of berth's code: best fit, ties to the lowest card."""
    free, running, waiting, waits, coming = [24] * cards, [], [], [], list(jobs)
    while coming or running:
        now = min([job[0] for job in running + coming[:1]])
        for ended in [job for job in running if job[0] == now]:
            running.remove(ended)
            free[ended[1]] += ended[2]
        while coming and coming[0][0] == now:
            waiting.append(coming.pop(0))
        for job in list(waiting):
            arrival, size, duration = job
            size = 24 if policy == "whole" else size
            fitting = [(room, card) for card, room in enumerate(free) if room >= size]
            if fitting:
                card = min(fitting)[1]
                free[card] -= size
                running.append((now + duration, card, size))
                waiting.remove(job)
                waits.append(now - arrival)
            elif policy != "greedy":
                break
    return sorted(waits)


def test_a_case_worked_by_hand(berth):
    rows = replay(berth, THREE_JOBS)
    assert list(rows) == ["whole", "strict", "greedy", "default"]
    waits = {"whole": [0, 90, 1280.5], "strict": [0, 90, 80], "greedy": [0, 90, 0], "default": [0, 90, 0]}
    for policy, row in rows.items():
        span = 1330.5 if policy == "whole" else 1300.5
        assert row == {"policy": policy, "cards": 1, "card_bytes": [24 << 30], "jobs": 3, "refused": 0, "span_s": span,
                       "mean_wait_s": pytest.approx(sum(waits[policy]) / 3), "p99_wait_s": max(waits[policy]),
                       "max_wait_s": max(waits[policy]),
                       "utilization": pytest.approx((16 * 1300.5 + 7.5 * 30) / 24 / span)}


@pytest.mark.parametrize("load", ["100", "100.0", "100 %"])
def test_jobs_with_a_load_share_the_cards_time_and_the_default_runs_them_in_turn(berth, load):
    trace = f"arrival,size,duration,load\n0,8G,100,{load}\n0,8G,100,{load}\n"
    rows = replay(berth, trace)
    figures = [(rows[policy]["mean_wait_s"], rows[policy]["span_s"]) for policy in ("greedy", "default")]
    assert figures == [(100, 200), (50, 200)]
    assert "not a percentage" in run(berth, trace.replace(f",{load}\n", ",0.8\n"), "--cards", "1").stderr


def test_the_table_compares_numbers_of_cards_and_starts_no_broker(berth):
    result = berth("replay", "-", "--cards", "1,2", "--policy", "strict", input=THREE_JOBS)
    assert result.stdout == ("CARDS    POLICY  JOBS  MEAN WAIT  P99 WAIT  LONGEST WAIT  UTILIZATION\n"
                             "1 x 24G  strict     3        56s     1m30s         1m30s        67.4%\n"
                             "2 x 24G  strict     3         0s        0s            0s        36.2%\n")
    assert "each card to hold 24G" in result.stderr
    assert not berth.socket.exists()


@pytest.mark.parametrize("cards", [1, 2, 3])
def test_the_baselines_agree_with_a_separate_simulator(berth, cards):
    jobs = random_jobs(cards, 400)
    rows = replay(berth, as_trace(jobs), cards=cards)
    for policy in ("whole", "strict", "greedy"):
        waits = reference_waits(jobs, cards, policy)
        assert waits[-1] > 0
        assert [rows[policy][key] for key in ("mean_wait_s", "p99_wait_s", "max_wait_s")] == pytest.approx(
            [sum(waits) / 400, waits[395], waits[-1]])


def test_the_default_bounds_a_wait_that_overtaking_does_not(berth):
    small = [(10 * number, 8, 15) for number in range(1000)]
    rows = replay(berth, as_trace([(1, 24, 5)] + small))
    assert rows["greedy"]["max_wait_s"] == 9990 + 15 - 1
    # The fourth to pass it starts at 40.
    assert rows["default"]["max_wait_s"] == 40 + 15 - 1


def test_only_a_declared_limit_lets_a_short_job_fill_in(berth):
    def total_wait(limit):
        passing = "".join(f"{2 + number},1G,1,\n" for number in range(4))
        trace = f"arrival,size,duration,time_limit\n0,12G,1000,1000\n1,24G,10,\n{passing}10,8G,20,{limit}\n"
        return replay(berth, trace)["default"]["mean_wait_s"] * 7
    assert total_wait("30") == pytest.approx(999)
    assert total_wait("") == pytest.approx(999 + 1000)


def test_protection_lapses_at_the_horizon_with_no_other_event(berth):
    jobs = [(0, 12, 100_000), (1, 24, 1)] + [(2 + number, 1, 1) for number in range(4)] + [(10, 8, 1)]
    assert replay(berth, as_trace(jobs))["default"]["mean_wait_s"] * 7 == pytest.approx(99_999 + 43_200 - 10)


@pytest.mark.parametrize("column, rows, total_wait", [
    ("time_limit", "0,24G,100,40\n0,24G,1,none\n", 40),
    ("gpus", "0,1G,100,2\n0,24G,1,1\n", 100),
    ("exclusive", "0,1G,100,TRUE\n0,1G,1,no\n", 100),
    ("priority", "0,24G,100,0\n0,24G,7,5\n", 7),
    ("user", "0,12G,100,ann\n0,12G,100,ann\n0,12G,7,bo\n", 7),
])
def test_optional_columns(berth, column, rows, total_wait):
    row = replay(berth, f"arrival,size,duration,{column}\n{rows}", cards=2 if column == "gpus" else 1)["default"]
    assert row["mean_wait_s"] * row["jobs"] == pytest.approx(total_wait)


def test_a_config_is_one_more_policy(berth):
    (berth.folder / "one.toml").write_text("max_jobs_per_device = 1\n")
    rows = replay(berth, THREE_JOBS, "--config", "one.toml")
    assert rows["one.toml"]["max_wait_s"] == rows["whole"]["max_wait_s"] == 1280.5


def test_a_configs_quota_holds_back_and_refuses(berth):
    (berth.folder / "quota.toml").write_text('[quota]\nvram = "12G"\n')
    row = replay(berth, HEADER + "0,8G,100\n0,8G,1\n0,16G,1\n", "--config", "quota.toml")["quota.toml"]
    assert (row["jobs"], row["refused"], row["max_wait_s"]) == (2, 1, 100)


def test_unlike_cards_and_jobs_that_fit_none(berth):
    trace = HEADER + "0,40G,100\n0,40G,100\n0,8G,100\n0,90G,1\n"
    result = run(berth, trace, "--card-size", "48G", "--card-size", "8G", "--json")
    for row in json.loads(result.stdout):
        assert (row["card_bytes"], row["jobs"], row["refused"], row["max_wait_s"]) == ([48 << 30, 8 << 30], 3, 1, 100)
    assert result.stderr.count("\n") == 1 and "left out 1 of 4 jobs" in result.stderr and "line 5: 90G" in result.stderr
    assert "line 2" in refusal(run(berth, trace, "--cards", "2", "--card-size", "4G"), 125, "never_fits")


def test_shares_give_the_same_waits_on_cards_of_any_size(berth):
    jobs = random_jobs(7, 400)
    trace = HEADER + "".join(f"{arrival},{size * 4}%,{duration}\n" for arrival, size, duration in jobs)
    expected = replay(berth, as_trace(jobs), cards=3, size="25G")
    for size in ("24G", "79.3G"):
        for policy, row in replay(berth, trace, cards=3, size=size).items():
            assert row["mean_wait_s"] == expected[policy]["mean_wait_s"]


def test_alibabas_columns(berth):
    trace = ("name,cpu_milli,memory_mib,num_gpu,gpu_milli,gpu_spec,qos,pod_phase,"
             "creation_time,deletion_time,scheduled_time\n"
             "long,1,1,1,600,,LS,Running,500,999999,510\n" "instant,1,1,1,250,,BE,Failed,500,600,600\n"
             "whole,1,1,1,1000,,LS,Running,0,9,0\n" "cpu,1,1,0,0,,LS,Running,0,9,0\n"
             "pending,1,1,1,500,,LS,Pending,0,9,\n" "late,1,1,1,333,,LS,Running,700,790,750\n")
    assert [(job["name"], job["arrival"], job["size"], job["duration"]) for job in exported(berth, trace)] == [
        ("instant", "0", "25%", "1"), ("long", "0", "60%", "86400"), ("late", "200", "33.3%", "40")]
    assert "of 6 tasks, replaying the 3" in run(berth, trace, "--cards", "1").stderr


@pytest.mark.parametrize("trace", [
    b"\xef\xbb\xbf" + THREE_JOBS.replace("\n", "\r\n").encode(),
    THREE_JOBS.replace(",", "\t").encode("utf-16"),
    THREE_JOBS.replace("\n", "\r").rstrip(),
    "sep=;\nJobs, March;;\n;;\n ARRIVAL ;Size;Duration;\n0;16G;100;\n;;\n\n10;16G;1.200,5;\n20;7,5G;30;\n",
    '"duration","note","size","arrival"\n30,"a, ""b""\nc",7.5 GiB,20\n1m40s,,16,0\n"1,200.5",,16384M,00:00:10\n',
    "Arrival (ms),size_mib,Duration [s]\n0,16384,1e2\n# a comment\n10000,1.6384E+04,1 200.5\n20000,7680,30\n",
    HEADER + "1772375400,16G,100\n" + HEADER + "1772375410,16G,1200.5\n1772375420,7.5G,30\n",
    HEADER + "2026-03-01 14:30,16G,100\n2026-03-01T16:30:10.000+02:00,16G,1200.5\n01.03.2026 2:30:20 PM,7.5G,30\n",
    HEADER + "3/21/26 14:30,16G,100\n3/21/26 14:30:10,16G,1200.5\n3/21/26 14:30:20,7.5G,30\n",
])
def test_traces_as_people_save_them(berth, trace):
    assert [(job["arrival"], job["size"], job["duration"]) for job in exported(berth, trace)] == [
        ("0", "16G", "100"), ("10", "16G", "1200.5"), ("20", "7680M", "30")]


def test_what_is_left_out_is_said(berth):
    said = run(berth, "name,arrival,size,duration,gpu\n# 1,0,8G,1h,2\n# a remark\nb,0,8G,1h,2\n", "--export").stderr
    assert "left out 1 row(s)" in said and "column(s) gpu" in said


@pytest.mark.parametrize("size, duration", [("7,5G", "1.2"), ("7.5G", "1200")])
def test_a_files_other_numbers_settle_what_a_comma_means(berth, size, duration):
    assert exported(berth, f"arrival;size;duration\n0;8G;1,200\n1;{size};1\n")[0]["duration"] == duration


@pytest.mark.parametrize("first, second", [
    ("1/3/2026 9:00", "14/3/2026 9:00"), ("3/1/2026 9:00", "3/14/2026 9:00 AM"), ("1 Mar 2026", "2026/03/14")])
def test_a_files_other_dates_settle_which_is_the_month(berth, first, second):
    assert exported(berth, f"{HEADER}{first},8G,1\n{second},8G,1\n")[1]["arrival"] == str(13 * 86400)


def test_a_spreadsheets_day_numbers_are_not_silently_seconds(berth):
    rows = "46082.25,8G,1\n46082.5,8G,1\n"
    assert "arrival_days" in run(berth, HEADER + rows, "--export").stderr
    assert exported(berth, "arrival_days,size,duration\n" + rows)[1]["arrival"] == "21600"


@pytest.mark.parametrize("trace, words", [
    ("", ["no row is a header", "arrival,size,duration"]),
    ("0,8G,100\n", ["no row is a header"]),
    (b"PK\x03\x04\xff\x00\x1b[2J", ["CSV text"]),
    ("\narrival,vram,duration\n0,8G,1\n", ["line 2", "lacks size"]),
    ("arrival,size,duration,Size\n0,8G,1,2\n", ["line 1", "two columns"]),
    (HEADER, ["no jobs"]),
    (HEADER + "0,8G,1\n\n\r\n5,lots,1\n", ["line 5", "size", '"lots"']),
    ('arrival,size,duration,name\n0,8G,1,"a\nb"\n5,8G\n', ["line 4", "duration", "empty"]),
    (HEADER + "0,8G,-1\n", ["line 2", "negative"]),
    (HEADER + "0,8G,1\n#N/A,8G,1\n", ["line 3", '"#N/A"']),
    (HEADER + "nan,8G,1\n", ["line 2", '"nan"']),
    (HEADER + "0,0,1\n", ["line 2", "reserves nothing"]),
    (HEADER + "0,8000,1\n", ["line 2", "8000M"]),
    (HEADER + "0,7,5G,1\n", ["line 2", "4 cells"]),
    (HEADER + '0,"8G,1\n1,8G,1\n', ["line 2", "never closed"]),
    (HEADER + "1772375400000,8G,1\n", ["line 2", "arrival_ms"]),
    (HEADER + "01/02/2026 10:00,8G,1\n", ["line 2", "day or the month"]),
    (HEADER + "2026-02-30 10:00,8G,1\n", ["line 2", "not a date"]),
    (HEADER + "2026-02-03 10:00,8G,1\n5,8G,1\n", ["line 3", "mixed"]),
    (HEADER + "0,8G,1.2.3\n", ["line 2", "not a number"]),
    ("arrival;size;duration\n0;8G;1.200\n", ["line 2", "1.2000 or as 1200"]),
    ("arrival,size,duration,gpus\n0,8G,1,0\n", ["line 2", "gpus"]),
    (HEADER + "0,24G,3650d\n" * 30, ["250 years"]),
])
def test_a_bad_trace_is_refused_by_line(berth, trace, words):
    message = refusal(run(berth, trace, "--cards", "1"), 125, "invalid")
    assert all(word in message for word in words), message


@pytest.mark.parametrize("options, words", [
    ([], "--cards 4"), (["--cards", "0"], "from 1 to 256"), (["--cards", "+2"], "--cards 4"),
    (["--cards", "-1", "--card-size", "8G"], "makes 0 cards"), (["--card-size", "0G"], "holds nothing"),
    (["--policy", "fifo"], "greedy or default"), (["--history"], "both"), (["--config", "none.toml"], "does not exist"),
    (["--cards", "1", "--svg", "./jobs.csv"], "the trace itself"), (["--export", "--json"], "use one"),
])
def test_bad_options(berth, options, words):
    assert words in refusal(run(berth, THREE_JOBS, *options), 125, "invalid")


def test_files_that_cannot_be_read_or_written(berth):
    assert "No such file" in refusal(berth("replay", "none.csv", "--cards", "1"), 125, "invalid")
    assert "No space" in refusal(run(berth, THREE_JOBS, "--cards", "1", "--svg", "/dev/full"), 125, "system")


def test_an_export_reads_back_the_same_and_holds_no_formula(berth):
    trace = ('arrival,size,duration,gpus,time_limit,user,priority,exclusive,service,name\n'
             '0,1234567B,0.125,2,1.5,1000,-3,true,true,"a,""b"""\n1.001,33.3333%,7,1,,0,0,false,false,\'=1+1\n')
    assert run(berth, trace, "--export").stdout == trace
    assert run(berth, trace.replace("'", ""), "--export").stdout == trace


def test_the_timeline_shows_each_job_when_it_ran(berth):
    name = "</title><script>&\uffff"
    replay(berth, f"arrival,size,duration,name\n0,12G,100,{name}\n10,24G,300,\n", "--policy", "strict", "--svg", "t.svg")
    picture = ElementTree.parse(berth.folder / "t.svg")
    boxes = {path[0].text: path.get("d") for path in picture.iter(SVG + "path") if len(path)}
    assert boxes == {"</title><script>&?: 12G, waited 0s, ran 1m40s": "M0.0 0.0H250.0V22.0H0.0Z",
                     "line 3: 24G, waited 1m30s, ran 5m": "M250.0 0.0H1000.0V44.0H250.0Z"}


def test_the_timeline_of_many_jobs_stays_small(berth):
    replay(berth, as_trace((number, 12, 1) for number in range(20_000)), "--svg", "t.svg")
    assert (berth.folder / "t.svg").stat().st_size < 50_000
    card = next(ElementTree.parse(berth.folder / "t.svg").iter(SVG + "g"))
    assert re.findall(r"V([\d.]+)", card.find(SVG + "path").get("d")) == ["22", "0"]


def test_the_machines_own_history(berth):
    berth.with_gpus(24)
    assert "no lease has ended" in refusal(berth("replay", "--history"), 125, "not_found")
    first = berth.job("--vram", "16G", "--time-limit", "1h", name="first").started()
    second = berth.job(name="second").waiting()
    first.finish()
    second.started().finish()
    until(lambda: berth("replay", "--history", "--export").stdout.count("\n") == 3)

    text = berth.ok("replay", "--history", "--export")
    jobs = list(csv.DictReader(io.StringIO(text)))
    assert [(job["name"], job["size"], job["time_limit"]) for job in jobs] == [
        ("first", "16G", "3600"), ("second", "100%", "")]
    now, larger = json.loads(berth.ok("replay", "--history", "--cards", "+0,+2", "--policy", "default", "--json"))
    assert (now["card_bytes"], larger["card_bytes"]) == ([24 << 30], [24 << 30] * 3)
    assert now["max_wait_s"] == pytest.approx(max(0, float(jobs[0]["duration"]) - float(jobs[1]["arrival"])))
    assert larger["max_wait_s"] == 0
    assert replay(berth, text)["default"]["max_wait_s"] == now["max_wait_s"]


def test_the_history_of_a_machine_with_only_pools(berth):
    berth.with_pools(a="64M", b="32M").ok("run", "--vram", "48M", "--", "true")
    until(lambda: berth("replay", "--history").returncode == 0)
    assert re.search(r"1 x 64M \+ 1 x 32M +default +1 ", berth.ok("replay", "--history"))
    assert '"true"' in refusal(berth("replay", "--history", "--card-size", "32M"), 125, "never_fits")


SACCT = """JobID|JobName|User|Submit|Start|Elapsed|Timelimit|AllocTRES|State
101|train, big|ann|2026-03-02T10:00:00|2026-03-02T10:00:05|1-02:00:00|2-00:00:00|cpu=8,gres/gpu=2,gres/gpu:a100=2|COMPLETED
101.batch|batch||2026-03-02T10:00:05|2026-03-02T10:00:05|1-02:00:00||cpu=8,gres/gpu=2|COMPLETED
102_1|tune|bob|2026-03-02T10:01:00|2026-03-02T10:01:00|05:30|UNLIMITED|cpu=1,gres/gpu:a100=1|FAILED
103|prepare|bob|2026-03-02T10:02:00|2026-03-02T10:02:00|00:10:00|01:00:00|cpu=4,mem=8G,gres/gpumem=0|COMPLETED
104_[1-9%2]|later|ann|2026-03-02T10:03:00|Unknown|00:00:00|Partition_Limit||PENDING
105|small|ann|2026-03-02T10:04:00|2026-03-02T10:04:00|00:01:00|00:30:00|cpu=1,gres/shard=8|COMPLETED
"""


def test_the_output_of_sacct_is_a_trace(berth):
    same = ("arrival,size,duration,gpus,time_limit,user,name\n0,100%,26h,2,2d,ann,\"train, big\"\n"
            "60,100%,330,1,,bob,tune\n240,8G,60,1,30m,ann,small\n")
    assert exported(berth, SACCT) == exported(berth, same)
    notes = run(berth, SACCT, "--cards", "2").stderr
    assert all(f"left out 1 {what}" in notes for what in ("step(s)", "job(s) with no GPU", "job(s) that never ran"))


def test_sacct_without_the_needed_columns_is_answered_with_its_format(berth):
    default = "JobID|JobName|Partition|Account|AllocCPUS|State|ExitCode\n1|a|b|c|4|COMPLETED|0:0\n"
    assert "--format=JobID," in refusal(run(berth, default), 125, "invalid")


def test_a_trace_that_only_counts_gpus_asks_for_whole_ones(berth):
    counted = "job_id,num_gpu,submit_time,iterations,duration\n7,2,0,606,164\n8,0,5,1,9\n9,1,30,133,147\n"
    assert exported(berth, counted) == exported(berth, "arrival,size,duration,gpus,name\n0,100%,164,2,7\n30,100%,147,1,9\n")


def test_sacct_may_have_quotes_in_names_and_raw_ids(berth):
    odd = SACCT.replace("JobID", "JobIDRaw").replace("train, big", '"train').replace("small", 'small"')
    assert replay(berth, odd, cards=2) == replay(berth, SACCT, cards=2)
