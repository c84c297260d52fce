"""What berth says about the scripts of Hydra."""

import pytest
from submitted import jobs, submit

ADVICE = "\nSet the environment variable HYDRA_FULL_ERROR=1 for a complete stack trace.\n"


@pytest.mark.parametrize("command, argument", [
    ("env python train.py seed=1", "hydra.run.dir=outputs/{job}"), ("env uv run python -m train", "hydra.run.dir="),
    ("env python train.py -m seed=1,2", "hydra.sweep.dir="), ("env python train.py hydra.run.dir=out/{job}", None),
    ("env python plain.py", None), ("env python train.py", "-m hydra/launcher=berth"),
    ("env python -m hydra_plugins.berth_launcher._trial train.py folder 0", None)])
def test_submit_warns_of_a_script_whose_jobs_would_share_a_folder(berth, command, argument):
    (berth.with_gpus(24).folder / "train.py").write_text("import hydra\n\n@hydra.main()\ndef fit(cfg): pass\n")
    (berth.folder / "plain.py").write_text("import hydra\n")
    for result in (berth("submit", "--dry-run", "--", *command.split()),
                   berth("submit", "--dry-run", "--", "sh", "-c", command),
                   berth("submit", "--dry-run", input=f"true\n{command}\n")):
        assert result.returncode == 0 and (argument in result.stderr if argument else "Hydra" not in result.stderr)


def test_the_error_of_a_job_is_the_line_that_says_what_was_wrong(berth):
    errors = [("", "Could not override 'lrr'.", "To append to your config use +lrr=1\nKey 'lrr' is not in struct\n"
               "    full_key: lrr\n    object_type=dict\n"),
              ("", "In 'config': Could not find 'db/x'", "\nAvailable options in 'db':\n\tmysql\nConfig search path:\n"
               "\tprovider=hydra, path=pkg://hydra.conf\n"),
              ("", "mismatched input '=' expecting <EOF>",
               "See https://hydra.cc/docs/1.2/advanced/override_grammar/basic for details\n"),
              ("", "Ambiguous value for argument 'lr=1,2'", "1. To use it as a list, use key=[value1,value2]\n"),
              ("Error executing job with overrides: []\nTraceback (most recent call last):\n", "KeyError: 'x'", "")]
    for number, (before, error, after) in enumerate(errors):
        (berth.folder / f"{number}.txt").write_text(f"loading\n{before}{error}\n{after}{ADVICE}")
    berth("wait", submit(berth.with_gpus(24), "--array", "0-4", "--", "sh", "-c", "cat {array_index}.txt; exit 1"))
    assert [row["last_error"] for row in jobs(berth)] == [error for _, error, _ in errors]
