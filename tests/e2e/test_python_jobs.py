"""berth.wait(), berth.cancel() and berth.logs()."""

from test_python import from_file


def test_wait_returns_the_jobs_and_warns_of_failures_and_logs_has_their_output(berth):
    from_file(berth.with_gpus(24), """
        import berth, pytest
        assert berth.wait() == []
        sweep = berth.submit(["sh", "-c", "echo first; echo last {code}; exit {code}"], params={"code": [0, 75]}, vram="1G")
        with pytest.warns(RuntimeWarning) as told:
            ended = berth.wait(iter(sweep))
        assert [(job["state"], job["exit_code"]) for job in ended] == [("succeeded", 0), ("failed", 75)]
        assert "job 2" in str(told[0].message) and told[0].filename == __file__
        assert berth.wait(params={"code": 0}) == ended[:1] and berth.wait([]) == []
        assert berth.logs(sweep[0]) == "first\\nlast 0\\n" and berth.logs(sweep[1], tail=1) == "last 75\\n"
        assert "last 75" in berth.logs(state="failed") and "last 0" not in berth.logs(state="failed")
        assert berth.logs().count("first") == 2 and berth.logs([]) == ""
        for call in (berth.wait, berth.logs, berth.cancel):
            pytest.raises(berth.NotFoundError, call, 99)
            pytest.raises(berth.InvalidError, call, sweep, nmae="a")
    """)


def test_cancel_ends_only_the_jobs_that_were_chosen_and_a_time_out_ends_none(berth):
    from_file(berth.with_gpus(24), """
        import subprocess, warnings, berth, pytest
        sweep = berth.submit(["sleep", "{time}"], params={"time": [600, 601, 602]}, vram="20G")

        def cancelled():
            return [job["id"] for job in berth.jobs(state="cancelled")]

        pytest.raises(berth.TimedOutError, berth.wait, sweep, timeout=0.1)
        subprocess.run(["berth", "hold", "3"], check=True)
        with warnings.catch_warnings(), pytest.raises(RuntimeWarning, match="berth resume"):
            warnings.simplefilter("error")
            berth.wait(3)
        for nothing in ({}, {"name": None}, {"params": {}}, {"no_wait": True}, {"all": False}):
            pytest.raises(berth.InvalidError, berth.cancel, **nothing)
        berth.cancel([])
        berth.cancel(range(0), state="queued")
        assert cancelled() == []
        berth.cancel(params={"time": 602})
        berth.cancel(sweep[0])
        assert cancelled() == [1, 3]
        berth.cancel(all=True)
        assert cancelled() == [1, 2, 3]
    """)
