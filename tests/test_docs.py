"""The manual against the product: its commands, options, links and Python."""

import ast
import importlib
import inspect
import re
import runpy
import shlex
import shutil
from dataclasses import replace
from pathlib import Path

import pytest
import typer
from conftest import make_log

from evidencekit.cli.commands import app
from evidencekit.presets import PRESETS

ROOT = Path(__file__).parents[1]
README, START = ROOT / "README.md", ROOT / "docs/start.md"
PAGES = [README, *sorted((ROOT / "docs").glob("*.md"))]
FENCE = re.compile(r"^```(\w*)\n(.*?)^```$", re.MULTILINE | re.DOTALL)
LINK = re.compile(r"\]\(([^)\s]+)\)")
OPTION = re.compile(r"(?<![\w-])--[a-z][\w-]*")
CLI = typer.main.get_command(app)
each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


def read(page):
    return page.read_text(encoding="utf-8")


def blocks(page, language):
    return [body for tag, body in FENCE.findall(read(page)) if tag == language]


def prose(page):
    return FENCE.sub("", read(page))


def command_lines(page):
    """The words after `evidencekit` in each command of the page's shell blocks."""
    for line in "".join(blocks(page, "sh")).replace("\\\n", " ").splitlines():
        for part in re.split(r" (?:&&|\|\|?|;) ", line):
            words = shlex.split(re.split(r" \d?>", part)[0], comments=True)
            if named := [at for at, word in enumerate(words) if word in ("evidencekit", ".venv/bin/evidencekit")]:
                yield words[named[0] + 1 :]


def command_of(words):
    """The command that the first words name, and the other words."""
    command = CLI
    while words and words[0] in getattr(command, "commands", ()):
        command, words = command.commands[words[0]], words[1:]
    return command, words


def options_of(command):
    """A group's are those of all its commands."""
    own = {name for parameter in command.params for name in (*parameter.opts, *parameter.secondary_opts)}
    return own.union({"--help"}, *map(options_of, getattr(command, "commands", {}).values()))


@each_page
def test_each_command_line_parses(page):
    for words in command_lines(page):
        command, rest = command_of(words)
        assert not hasattr(command, "commands"), f"{words} names no command"
        command.make_context(shlex.join(words), rest)


@each_page
def test_each_option_in_a_sentence_exists(page):
    scripts = "".join(read(path) for folder in ("benchmarks", "examples") for path in (ROOT / folder).glob("*.py"))
    others = {"--multi_gpu", *re.findall(r'add_argument\(\s*"(--[\w-]+)"', scripts)}
    for span in re.findall(r"`([^`]+)`", prose(page)):
        command, _ = command_of(span.removeprefix("evidencekit ").split())
        if command is not CLI:
            assert set(OPTION.findall(span)) <= options_of(command), span
        elif span.startswith("--"):
            assert set(OPTION.findall(span)) <= options_of(CLI) | others, span


def test_every_option_is_in_the_manual():
    mentioned = {option for page in PAGES for option in OPTION.findall(read(page))}
    assert not {name for name in options_of(CLI) if name.startswith("--")} - mentioned - {"--help"}


@each_page
def test_each_link_resolves(page):
    for link in LINK.findall(prose(page)):
        if "://" not in link:
            file, _, anchor = link.partition("#")
            target = page.parent / file if file else page
            assert target.exists(), link
            if anchor:
                headings = re.findall(r"^#+ (.+)$", prose(target), re.MULTILINE)
                assert anchor in [re.sub(r"[^\w -]", "", one.lower()).replace(" ", "-") for one in headings], link


@each_page
def test_each_script_that_is_named_exists(page):
    for path in re.findall(r"\b(?:benchmarks|examples|tests)/[\w/]+\.(?:py|toml)\b", read(page)):
        assert (ROOT / path).exists(), path


def test_the_readme_lists_every_page():
    listed = re.findall(r"^\| \[[^]]+\]\((docs/[^)]+)\) \|", read(README), re.MULTILINE)
    assert sorted(ROOT / path for path in listed) == PAGES[1:]


def test_every_example_is_named_by_a_test():
    tests = "".join(read(path) for path in (ROOT / "tests").glob("test_*.py"))
    assert not [path.name for path in (ROOT / "examples").glob("*.py") if path.name not in tests]


def meaning(node, names):
    """What a name or a chain of attributes stands for, if it starts at one of `names`."""
    if isinstance(node, ast.Attribute) and (owner := meaning(node.value, names)) is not None:
        return getattr(owner, node.attr)
    return names.get(node.id) if isinstance(node, ast.Name) else None


@each_page
def test_python_blocks_use_names_and_arguments_that_exist(page):
    tree = ast.parse("".join(blocks(page, "python")), page.name)
    compile(tree, page.name, "exec")
    names = {"evidencekit": importlib.import_module("evidencekit")}
    imports = [node for node in ast.walk(tree) if isinstance(node, ast.Import | ast.ImportFrom)]
    exec(compile(ast.Module(imports, []), page.name, "exec"), names)
    for node in ast.walk(tree):
        meaning(node, names)
        if isinstance(node, ast.Call) and (function := meaning(node.func, names)):
            inspect.signature(function).bind(*node.args, **{word.arg: word.value for word in node.keywords})


def test_the_first_page_leads_from_a_csv_to_an_explanation(cli, log_file, small, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setitem(PRESETS, "quick", replace(small, mapped=30, shown=1))
    monkeypatch.setitem(PRESETS, "cpu", replace(small, steps=1, mapped=8, shown=1))
    shutil.copy(log_file, "log.csv")
    make_log(seed=1, episodes=1).drop("label").write_csv("today.csv")
    printed = ""
    for words in command_lines(START):
        status, out, err = cli(*words)
        assert status == 0, err
        printed += out
    assert all(Path(page).exists() for page in ("runs/first/report.html", "runs/mine/report.html", "today.html"))
    for start in ("Attack: ", "Incident: ", "Where: ", "Why: ", "If ", "The decision tree ", "Next: "):
        assert f"\n{start}" in printed and f"`{start.strip()}`" in read(START)
    Path("script.py").write_text("".join(blocks(START, "python")))
    assert runpy.run_path("script.py")["explanation"].verdict.attack
