"""A researcher's project, in git or not."""

import subprocess


class Project:
    def __init__(self, folder, files, in_git=True):
        self.folder = folder
        self.write(files)
        if in_git:
            self.git("init", "-q")
            self.commit()

    def write(self, files):
        for name, text in files.items():
            (self.folder / name).parent.mkdir(parents=True, exist_ok=True)
            (self.folder / name).write_text(text)

    def read(self, name):
        return (self.folder / name).read_text()

    def git(self, *words):
        return subprocess.run(["git", "-c", "user.name=test", "-c", "user.email=test@example.com", *words], cwd=self.folder,
                              env={"PATH": "/usr/bin:/bin"}, check=True, capture_output=True, text=True).stdout.strip()

    def commit(self):
        self.git("add", "-A")
        self.git("commit", "-q", "-m", "work")

    @property
    def head(self):
        return self.git("rev-parse", "HEAD")[:12]
