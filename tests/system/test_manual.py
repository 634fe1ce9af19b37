# SPDX-License-Identifier: MIT
"""--help and its examples, the manual pages through man, and the completion in a real bash."""
import os
import re
import subprocess

import pytest

from examples import COMMANDS, examples_of, needs_only_a_capture
from harness import BUILD, ROOT, ptwho
from terminal import Terminal

# Options are taken in order, so a last --help is reached only if all before it were accepted.
ONLY_PARSE = """
ptwho() {
    local words=()
    while (($#)) && [[ $1 != -- ]]; do words+=("$1"); shift; done
    command ptwho "${words[@]}" --help >/dev/null
}
"""


def bash(script, folder):
    return subprocess.run(["bash", "-o", "pipefail", "-c", script], cwd=folder, text=True,
                          env=dict(os.environ, PATH=f"{BUILD}:{os.environ['PATH']}"), timeout=120,
                          stdin=subprocess.DEVNULL, capture_output=True, errors="replace")


@pytest.mark.parametrize("command", ["help", *COMMANDS])
def test_examples_are_accepted_and_those_on_a_capture_run(command, tmp_path):
    """tests/live/test_examples.py runs the others."""
    (tmp_path / "trace.ptwho").symlink_to(ROOT / "tests/data/format-1.ptwho")
    for line in examples_of() if command == "help" else examples_of(command):
        done = bash(line if needs_only_a_capture(line) else ONLY_PARSE + line, tmp_path)
        assert done.returncode == 0, f"{line}\n{done.stderr}"


def test_a_wrong_example_would_be_caught(tmp_path):
    for line in "ptwho record --duration soon -- true", "ptwho record --no-such | ptwho report -":
        assert bash(ONLY_PARSE + line, tmp_path).returncode == 2


def options_in(text):
    return re.findall(r"^ {2,7}(?:-\w, )?(--[\w-]+)", text, re.M)


def options_of(command):
    return options_in(ptwho(command, "--help").stdout.split("Options:")[1].split("\n\n")[0])


def test_export_takes_every_option_that_it_lists(tmp_path):
    values = {"--format": "perfetto", "--output": "out", "--min-call": "1us", "--from": "0s",
              "--to": "1h", "--cpu-model": "6/85/7", "--tsc-art": "2:1",
              "--guest-table": "a=/dev/null"}
    (tmp_path / "trace.ptwho").symlink_to(ROOT / "tests/data/format-1.ptwho")
    listed = re.findall(r"^ {2,7}(?:-\w, )?(--[\w-]+)( \S)?", ptwho("export", "-h").stdout, re.M)
    assert len(listed) > 20
    for option, takes_value in listed:
        value = values.get(option, "1") if takes_value else ""
        done = bash(f"ptwho export --format perfetto -o out {option} {value}", tmp_path)
        assert done.returncode in (0, 1), done.stderr


def man(page):
    done = subprocess.run(["man", "--warnings", "-l", BUILD / "man" / page], capture_output=True,
                          text=True, env=dict(os.environ, MANWIDTH="80", LC_ALL="C.UTF-8"))
    assert (done.returncode, done.stderr) == (0, "")
    return done.stdout


@pytest.mark.parametrize("command", COMMANDS)
def test_a_command_has_a_page_with_its_options_and_examples(command):
    page = man(f"ptwho-{command}.1")
    assert options_in(page.split("\nOPTIONS")[1]) == options_of(command)
    assert all(line in page for line in examples_of(command))


def test_the_other_pages_list_the_commands_settings_and_functions():
    assert re.findall(r"ptwho-(\w+)\(1\)", man("ptwho.1")) == COMMANDS
    settings = re.findall(r"^#(\w.* =.*)", (ROOT / "data/ptwho.conf").read_text(), re.M)
    assert settings and re.findall(r"^ {14}(\S+ =.*)", man("ptwho.conf.5"), re.M) == settings
    assert set(re.findall(r"(ptwho_\w+)\(\)", man("libptwho.3"))) == set(
        (BUILD / "libptwho.exports").read_text().split())


@pytest.fixture(scope="module")
def shell(tmp_path_factory):
    folder = tmp_path_factory.mktemp("completion")
    (folder / "monday.ptwho").touch()
    (folder / "rc").write_text(
        f"PS1='$ '; . /usr/share/bash-completion/bash_completion; . '{BUILD}/man/ptwho.bash'\n"
        "bind 'set show-all-if-ambiguous on'\n")
    with Terminal("HISTFILE= bash --rcfile rc", folder, rows=60) as terminal:
        yield terminal


def after_tab(shell, typed):
    shell.press("C-u", "C-l")
    shell.until(lambda lines: "".join(lines) == "$")
    shell.press("-l", typed + "\t@")
    return [line for line in shell.until("@") if line]


@pytest.mark.parametrize("typed, completed", [
    ("ptwho tim", "ptwho timeline "), ("ptwho help tim", "ptwho help timeline "),
    ("ptwho report --js", "ptwho report --json "),
    ("ptwho report --by vc", "ptwho report --by vcpu "),
    ("ptwho top --sort=ste", "ptwho top --sort=steal "),
    ("ptwho report --json mon", "ptwho report --json monday.ptwho "),
    ("ptwho record -o mon", "ptwho record -o monday.ptwho "),
    ("ptwho record --duration mon", "ptwho record --duration mon"),
    ("ptwho record -- ptwho tim", "ptwho record -- ptwho timeline "),
    ("ptwho report ']$*' mon", "ptwho report ']$*' monday.ptwho "),
    ("ptwho no-such --js", "ptwho no-such --js")])
def test_completion(shell, typed, completed):
    assert after_tab(shell, typed) == [f"$ {completed}@"]


@pytest.mark.parametrize("command", COMMANDS)
def test_completion_offers_every_option(shell, command):
    offered = " ".join(after_tab(shell, f"ptwho {command} --")[1:-1]).split()
    assert sorted(offered) == sorted(options_of(command))
