"""Steps that wait for one another, running them again, and values that stand for several arguments."""

import pytest
from harness import refusal, until
from submitted import Submitted, jobs, states, submit


@pytest.fixture
def queue(berth):
    return berth.with_pools(pool="4G")


def step(berth, *words, line="true"):
    return submit(berth, "--vram", "1M", *words, "--", "sh", "-c", line)


def test_a_retry_brings_back_all_that_failed_only_for_its_sake(queue):
    step(queue, line="test -e mended")
    step(queue, line="false")
    step(queue, "--after", "1", "--array", "1-2")
    step(queue, "--after", "3-4")
    step(queue, "--after", "1,2")
    queue("wait", "--all")
    (queue.folder / "mended").touch()
    planned = queue("retry", "--dry-run", "1")
    assert [line.split("\t")[0] for line in planned.stdout.splitlines()] == ["1", "3", "4", "5"]
    assert "would be queued again" in planned.stderr and states(queue) == ["failed"] * 6
    assert "with 3 jobs that had failed by a dependency: 3-5" in queue("retry", "1").stderr
    queue("wait", "--all")
    assert states(queue) == ["succeeded", "failed", "succeeded", "succeeded", "succeeded", "failed"]


def test_a_job_that_its_owner_cancelled_stays_cancelled(queue):
    first = Submitted(queue, "--vram", "1M").started()
    queue.ok("cancel", step(queue, "--after", "1"))
    first.leave("exit 1")
    first.ended()
    queue.ok("retry", "1")
    assert states(queue, "2") == ["cancelled"]


def test_each_job_waits_only_for_its_partner(queue):
    step(queue, "--array", "2,4,6", line="until [ -e go{array_index} ]; do sleep 0.02; done; test ! -s go{array_index}")
    step(queue, "--array", "6,2", "--after-each", "1-3")
    step(queue, "--array", "2,6", "--after-each", "4-5")
    assert [jobs(queue, job)[0]["detail"] for job in "45"] == ["after 3", "after 1"]
    (queue.folder / "go2").touch()
    queue.ok("wait", "5,6")
    assert states(queue, "4,7") == ["queued", "queued"]
    (queue.folder / "bad").write_text("fail")
    (queue.folder / "bad").rename(queue.folder / "go6")
    assert "its dependency, job 4, failed" in queue("wait", "7").stderr
    (queue.folder / "go6").write_text("")
    queue.ok("retry", "3")
    queue.ok("wait", "3-7")


def test_pairs_go_with_shared_dependencies_and_remember_a_cleaned_failure(queue):
    gate = Submitted(queue, "--vram", "1M").started()
    step(queue, "--array", "1-2", line="test {array_index} = 1")
    step(queue, "--array", "1-2", "--after-each", "2-3", "--after", "1")
    queue("wait", "2,3,5")
    assert states(queue, "4-5") == ["queued", "failed"]
    queue.ok("clean", "2-3")
    gate.finish()
    queue.ok("wait", "4")
    assert "has been cleaned" in queue("retry", "5").stderr and states(queue, "5") == ["failed"]


def test_sweeps_that_do_not_pair_up_are_refused(queue):
    step(queue, "--array", "1-2")
    step(queue)
    for words, cause in ((["--array", "1-3", "--after-each", "1-2"], "the index 3"), (["--after-each", "1-2"], "single job"),
                         (["--array", "1-2", "--after-each", "3"], "3 is a single job"),
                         (["--slurm", "--array", "1-2", "--after-each", "1-2"], "cannot go with --slurm")):
        assert cause in refusal(queue("submit", *words, "--", "true"), 125, "invalid")
    grid = step(queue, "--param", "a=1,2", "--param", "b=3,4")
    assert "in the same order" in refusal(
        queue("submit", "--after-each", grid, "--param", "b=3,4", "--param", "a=1,2", "--", "true"), 125, "invalid")
    assert len(jobs(queue)) == 7


def test_dependencies_can_be_replaced_but_make_no_circle(queue):
    step(queue, "--at", "+1h")
    step(queue, "--after", "1", "--array", "1-2")
    step(queue, "--after", "2")
    later = Submitted(queue, "--vram", "1M").started()
    assert "waits for it in turn" in refusal(queue("change", "1", "--after", "4"), 125, "invalid")
    assert "itself" in refusal(queue("change", "2-3", "--after", "3"), 125, "invalid")
    assert "--sweep 2" in refusal(queue("change", "2", "--after", "5"), 125, "invalid")
    refusal(queue("change", "4", "--after", "9"), 125, "not_found")
    queue.ok("change", "2-3", "--after", later.number)
    queue.ok("cancel", "1")
    assert jobs(queue, "2")[0]["detail"] == "after 5"
    queue.ok("change", "4", "--after", "none")
    queue.ok("wait", "4")
    later.do("exit 1")
    queue("wait", "2-3")
    queue.ok("retry", "2-3", "--after", "4")
    queue.ok("wait", "2-3")


def test_a_job_that_runs_again_holds_back_what_has_yet_to_start(queue):
    first = Submitted(queue, "--vram", "1M")
    first.leave("exit 0")
    first.ended()
    blocker = queue.job().started()
    step(queue, "--after", "1")
    assert "--again" in refusal(queue("retry", "1"), 125, "invalid")
    queue.ok("retry", "--again", "1")
    blocker.finish()
    first.started()
    assert [(job["state"], job["reason"]) for job in jobs(queue, "2")] == [("queued", "dependency")]
    first.finish()
    waited = queue("wait", "1-2")
    assert (waited.returncode, waited.stderr) == (0, "berth: job 1 ran again after succeeding, by `retry --again`\n")


def test_a_retry_names_the_later_steps_that_ran_on_its_earlier_results(queue):
    step(queue, "--array", "1-2")
    step(queue, "--array", "1-2", "--after-each", "1-2")
    step(queue, "--after-any", "3-4")
    step(queue)
    queue.ok("wait", "--all")
    assert "`berth retry --again 4-5`" in queue("retry", "--again", "2").stderr
    assert "out of date" not in queue("retry", "--again", "4-5").stderr
    queue.ok("wait", "--all")
    assert [job["attempts"] for job in jobs(queue)] == [1, 2, 1, 2, 2, 1]


def test_separate_words_can_come_before_the_program(queue):
    queue.ok("wait", submit(queue, "--gpus", "0", "--param", 'e="",X=1', "--", "env", "{e...}", "sh", "-c", "echo =$X"))
    assert [queue.ok("logs", number) for number in "12"] == ["=\n", "=1\n"]


def test_a_dry_run_checks_dependencies_and_takes_no_numbers(queue):
    step(queue, "--param", "a=1,2", "--param", "b=x,y", line="echo {a} {b}")

    def dry_run(*words):
        return queue("submit", "--dry-run", "--vram", "1M", *words, "--", "echo", "{a}", "{b}")

    same, swapped = ("--param", "a=1,2", "--param", "b=x,y"), ("--param", "b=x,y", "--param", "a=1,2")
    assert "no job 99" in refusal(dry_run("--after", "99", *same), 125, "not_found")
    assert "would pair" in refusal(dry_run("--after-each", "1-4", *swapped), 125, "invalid")
    smaller = ("--after-each", "1-4", "--param", "b=x,y", "--", "echo", "{b}")
    assert "none of this grid's 2 jobs with job 4" in refusal(queue("submit", *smaller), 125, "invalid")
    assert len(dry_run("--after-each", "1-4", *same).stdout.splitlines()) == 4
    assert step(queue) == "5"
    queue.ok("wait", "--all")


def test_wait_says_which_jobs_ran_again_and_why(queue):
    step(queue, "--array", "1-4", "--retries", "1", line="[ $BERTH_ATTEMPT = 2 ] || exit $(( {array_index} / 2 * 3 ))")
    assert queue("wait", "1-4").stderr.splitlines() == ["berth: jobs 2-3 ran again after failing with exit status 3",
                                                        "berth: job 4 ran again after failing with exit status 6"]
    assert queue("wait", "1").stderr == queue("wait", "-q", "1-4").stderr == ""


def test_a_spread_value_is_as_many_arguments_as_it_has_words(queue):
    values = 'opts="",--amp,"--opt  a=b"'
    submit(queue, "--vram", "1M", "--param", values, "--", "sh", "-c", 'echo "$#:$*"', "sh", "{opts...}", "{{opts...}}")
    submit(queue, "--vram", "1M", "--param", values, "--", "sh", "-c", "printf '[%s]' x {opts...}; echo")
    queue.ok("wait", "1-6")
    assert [queue.ok("logs", job) for job in "123456"] == [
        "1:{opts...}\n", "2:--amp {opts...}\n", "3:--opt a=b {opts...}\n", "[x]\n", "[x][--amp]\n", "[x][--opt][a=b]\n"]
    assert until(lambda: jobs(queue, "3")[0]["command"][-3:]) == ["--opt", "a=b", "{opts...}"]


@pytest.mark.parametrize("value, command, cause", [
    ("a", ["echo", "--x={opts...}"], "argument of its own"),
    ("a", ["sh", "-c", 'echo "{opts...}"'], "argument of its own"),
    ("a;b", ["sh", "-c", "echo {opts...}"], "run as code"),
    ("--tag 'a b'", ["echo", "{opts...}"], "whatever its quotes"),
    ('""', ["{opts...}"], "would be empty"),
    ("a", ["echo", "{other...}"], "would not be filled in")])
def test_a_spread_that_would_not_arrive_as_written_is_refused(queue, value, command, cause):
    assert cause in refusal(queue("submit", "--param", f"opts={value}", "--", *command), 125, "invalid")


def test_a_job_that_was_held_is_not_queued_again_with_its_dependency(queue):
    first = Submitted(queue, "--vram", "1M").started()
    queue.ok("hold", step(queue, "--after", "1"))
    first.leave("exit 1")
    first.ended()
    queue.ok("retry", "1")
    assert states(queue, "2") == ["failed"] and "while this job was held" in queue.ok("jobs", "2")
