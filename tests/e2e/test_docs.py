"""The manual's links lead somewhere, and its examples use only commands, options and keys that exist."""

import re
from pathlib import Path

from harness import kill_and_wait
from served import Serve, free_port

ROOT = Path(__file__).resolve().parents[2]
INDEX = ROOT / "docs/README.md"
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", ROOT / "CONTRIBUTING.md", *sorted(ROOT.glob("docs/**/*.md"))]


def prose(page):
    return re.sub(r"^```.*?^```", "", page.read_text(), flags=re.DOTALL | re.MULTILINE)


def anchors(page):
    """As GitHub makes them from the headings."""
    headings = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def links(page):
    """The file and the anchor of each link within the repository."""
    for link in re.findall(r"\]\((?!https?:)([^)]+)\)", prose(page)):
        path, _, anchor = link.partition("#")
        yield (page.parent / path).resolve() if path else page, anchor


def test_every_link_leads_to_a_file_and_a_heading():
    broken = [f"{page.relative_to(ROOT)}: {target}#{anchor}" for page in PAGES for target, anchor in links(page)
              if not target.exists() or (anchor and anchor not in anchors(target))]
    assert broken == []


def test_the_index_lists_every_page():
    assert set(ROOT.glob("docs/**/*.md")) - {target for target, _ in links(INDEX)} == {INDEX}


def test_the_manual_stays_short():
    words = {str(page.relative_to(ROOT)): len(page.read_text().split()) for page in ROOT.glob("docs/**/*.md")
             if not page.is_relative_to(ROOT / "docs/internals")}
    assert 0 < sum(words.values()) <= 36_000, words


def test_the_examples_use_only_commands_and_options_that_exist(berth):
    used = {}
    for page in PAGES:
        # What is in single quotes, or after ` -- `, is another program's.
        text = re.sub(r"(?<!\w)'[^'\n]*'", "", page.read_text().replace("\\\n", ""))
        for command, words in re.findall(r"\bberth (slurm [a-z]+|[a-z]+)( [^`\n]*?)(?= -- |`|#|$)", text, re.MULTILINE):
            if options := re.findall(r" \[?(--[a-z][a-z-]*)", words):
                used.setdefault(command, set()).update(options)
    assert {"run", "submit", "replay"} <= set(used)
    unknown = {command: options - set(re.findall(r"--[a-z-]+", berth.ok(*command.split(), "--help")))
               for command, options in used.items()}
    assert {command: options for command, options in unknown.items() if options} == {}


def check_is_served(berth, text):
    """The examples name ports, folders and programs that this machine need not have."""
    text = re.sub(r'(?m)^listen = .*', lambda _: f'listen = "127.0.0.1:{free_port()}"', text)
    (berth.folder / "example.toml").write_text(re.sub(r'(?m)^folder = .*', "", text).replace("venv/bin/python", "true"))
    kill_and_wait(Serve(berth, arguments=["example.toml"]).process.pid)


def test_the_examples_of_configs_are_accepted(berth):
    configs = [config for page in PAGES
               for config in re.findall(r"(?:```toml|config.toml <<'END')\n(.*?)\n(?:```|END)", page.read_text(), re.DOTALL)]
    assert len(configs) > 10
    berth.with_gpus(24)
    for config in configs:
        if "[[server]]" in config:
            check_is_served(berth, config)
            continue
        # The examples name a group and a user that this machine need not have.
        berth.write_config(config.replace('"gpu-admins"', '"root"').replace('"ci"', '"root"'))
        status = berth.status()
        assert status["config_ok"], f"{config}\n{status['notices']}"
