"""The .deb and the tarball, made from the build under test and used away from the checkout; and the man pages."""

import re
import subprocess
from pathlib import Path

import pytest
from harness import BUILD
from test_install import ROOT, broker_program, run, use

# $1 is an empty folder, $2 the package, $3 the checkout. All that dpkg writes goes into an overlay, and ends with the
# namespaces. The script to run is on stdin.
IN_A_COPY_OF_THIS_MACHINE = """
mount -t tmpfs none "$1" && cd "$1" && mkdir upper work root &&
  mount -t overlay -o lowerdir=/,upperdir=upper,workdir=work none root || exit 77
set -e
mkdir -p "root$3"
for folder in "$3" /run /tmp; do mount -t tmpfs none "root$folder"; done
mount -t proc none root/proc
mount --rbind /dev root/dev
mount -t tmpfs none root/dev/shm
cp "$2" root/tmp/berth.deb
exec env -i PATH=/usr/sbin:/usr/bin:/sbin:/bin chroot root sh -eu
"""

LIFE_OF_THE_PACKAGE = r"""
as_user() { setpriv --reuid 61000 --regid 61000 --clear-groups env HOME=/tmp/home "$@" </dev/null; }
as_user mkdir -p /tmp/home/.config/berth
printf 'use_gpus = false\n[[pool]]\nname = "a"\nsize = "1G"\n' >/tmp/home/.config/berth/config.toml

dpkg --no-triggers --install /tmp/berth.deb >&2
if command -v systemd-tmpfiles >&2; then systemd-tmpfiles --create --prefix=/run/berth; fi
test ! -e /run/berth
as_user berth run --vram 200M -- printenv BERTH_DEVICES
as_user berth wait "$(as_user berth submit --vram 200M -- echo submitted)" >&2
as_user berth logs 1
mkdir /tmp/copy
cp /usr/bin/berth /usr/bin/berthd /tmp/copy
as_user berth runner stop
as_user berth broker stop

# As a system broker leaves it.
mkdir -p /run/berth /etc/tmpfiles.d
echo 'd /run/berth 0755 berth berth -' >/etc/tmpfiles.d/berth.conf
dpkg --no-triggers --remove berth >&2
test ! -e /etc/tmpfiles.d/berth.conf
test ! -e /usr/bin/berth
as_user /tmp/copy/berth run --vram 200M -- echo another copy still works
"""


def pack(berth, generator, pattern):
    run("cpack", "--config", BUILD / "CPackConfig.cmake", "-G", generator, "-B", berth.folder / "packages")
    package, = (berth.folder / "packages").glob(pattern)
    return package


def commands_of(berth):
    return re.findall(r"^  ([a-z]+)  ", berth.ok("--help").partition("Commands:")[2], re.MULTILINE)


def test_the_deb_installs_runs_a_job_and_leaves_nothing_in_the_way(berth):
    package = pack(berth, "DEB", "*.deb")
    files = {line.split()[5] for line in run("dpkg-deb", "--contents", package).splitlines()}
    assert {f"./usr/bin/{program.name}" for program in BUILD.glob("bin/berth*")} <= files
    assert {f"./usr/share/{name}" for name in (
        "man/man1/berth-run.1.gz", "bash-completion/completions/berth", "zsh/vendor-completions/_berth",
        "fish/vendor_completions.d/berth.fish", "systemd/user/berth-runner.service", "doc/berth/copyright")} <= files
    assert {"./usr/lib/systemd/system/berthd.service", "./usr/lib/sysusers.d/berth.conf"} <= files
    assert {name.split("/")[1] for name in files} <= {"usr", "lib"}
    assert "libsqlite3" in run("dpkg-deb", "--field", package, "Depends")
    assert berth.ok("--version") == f"berth {run('dpkg-deb', '--field', package, 'Version')}"

    unshare = ["unshare", "--mount", "--net", "--pid", "--fork", "--kill-child"]
    if subprocess.run([*unshare, "true"], capture_output=True).returncode != 0:
        pytest.skip("installing needs root, to make namespaces")
    (berth.folder / "machine").mkdir()
    result = subprocess.run([*unshare, "sh", "-c", IN_A_COPY_OF_THIS_MACHINE, "sh", berth.folder / "machine", package, ROOT],
                            input=LIFE_OF_THE_PACKAGE, capture_output=True, text=True)
    if result.returncode == 77:
        pytest.skip(f"installing needs an overlay file system: {result.stderr}")
    assert (result.returncode, result.stdout) == (0, "a\nsubmitted\nanother copy still works\n"), result.stderr


def test_the_tarball_works_wherever_it_is_put(berth):
    berth.with_pools(a="1G")
    prefix = berth.folder / "some where"
    prefix.mkdir()
    run("tar", "-xf", pack(berth, "TGZ", "*.tar.gz"), "--strip-components=1", "-C", prefix)
    (berth.folder / "link").symlink_to(prefix / "bin/berth")
    assert use(berth, "./link", "run", "--vram", "200M", "--", "printenv", "BERTH_DEVICES") == "a\n"
    assert broker_program(berth) == prefix / "bin/berthd"
    assert "Usage: berth doctor" in use(berth, "./link", "doctor", "--help")
    assert "Apache License" in (prefix / "share/doc/berth/LICENSE").read_text()


def test_every_command_has_a_man_page_with_all_its_options(berth):
    pages = BUILD / "man/man1"

    def rendered(page):
        result = subprocess.run(["groff", "-man", "-ww", "-Tascii", "-P-cbou", "-rLL=400n", page], capture_output=True,
                                text=True, check=True)
        assert result.stderr == ""
        return " ".join(result.stdout.split())
    overview = rendered(pages / "berth.1")
    assert {"run", "doctor"} <= set(commands_of(berth)) and "--system" in rendered(pages / "berthd.1")
    assert "--shard-size SIZE" in rendered(pages / "berth-slurm-gres.1")
    for command in commands_of(berth):
        page = rendered(Path(pages, f"berth-{command}.1"))
        assert f"berth-{command}(1)" in overview
        for line in re.findall(r"^  (-.*)", berth.ok(command, "--help"), re.MULTILINE):
            assert " ".join(line.replace("`", "").split()) in page
