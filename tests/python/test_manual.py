"""The manual's links, the files and names that it mentions, and the output that it shows."""

import re
import shlex
from functools import cache
from pathlib import Path

import pytest
from conftest import ROOT, cli

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
CONTRIBUTORS_PAGES = [ROOT / f"docs/{name}.md" for name in ("architecture", "tiles", "internals")]
SOURCE_FOLDERS = [
    "cmake",
    "docs",
    "examples",
    "include",
    "python",
    "runtime",
    "src",
    "tests",
    "tools",
]
CODE_SUFFIXES = (".cmake", ".cpp", ".cuh", ".def", ".h", ".py")
# These stand for a user's own files.
EXAMPLE_FILES = {"dlpack/dlpack.h", "READER_fuzzer.cpp"}
FENCED_BLOCK = re.compile(r"^ *```\w*\n(.*?)^ *```$", re.M | re.S)


def name_of(page: Path) -> str:
    return page.name


def prose_of(page: Path) -> str:
    return FENCED_BLOCK.sub("", page.read_text())


def quoted_in(page: Path) -> list[str]:
    return re.findall(r"`([^`]+)`", prose_of(page))


def anchors_of(page: Path) -> set[str]:
    """As GitHub makes them from the headings."""
    headings = re.findall(r"^#+ (.*)", prose_of(page), re.M)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


@cache
def code_files() -> list[Path]:
    paths = (path for folder in SOURCE_FOLDERS for path in (ROOT / folder).rglob("*"))
    return [path for path in paths if path.suffix in CODE_SUFFIXES]


@cache
def words_in_code() -> set[str]:
    return {word for path in code_files() for word in re.findall(r"\w+", path.read_text())}


@pytest.mark.parametrize("page", [*PAGES, ROOT / "CHANGELOG.md"], ids=name_of)
def test_links_lead_somewhere(page: Path) -> None:
    for link in re.findall(r"\]\((?!https?:)([^)]+)\)", prose_of(page)):
        file, _, anchor = link.partition("#")
        target = page.parent / file if file else page
        assert target.exists(), link
        assert not anchor or anchor in anchors_of(target), link


def test_the_readme_lists_every_page() -> None:
    readme = (ROOT / "README.md").read_text()
    assert [page.name for page in PAGES[1:] if f"(docs/{page.name})" not in readme] == []


@pytest.mark.parametrize("page", PAGES, ids=name_of)
def test_the_files_that_it_names_exist(page: Path) -> None:
    for path in quoted_in(page):
        if not re.fullmatch(r"[\w./-]+", path) or path in EXAMPLE_FILES:
            continue
        if "/" in path and path.split("/")[0] in SOURCE_FOLDERS:
            assert (ROOT / path).exists(), path
        elif path.endswith(CODE_SUFFIXES):
            assert any(str(file).endswith(f"/{path}") for file in code_files()), path


@pytest.mark.parametrize("page", CONTRIBUTORS_PAGES, ids=name_of)
def test_the_types_and_functions_that_it_names_exist(page: Path) -> None:
    names = {name for name in quoted_in(page) if re.fullmatch(r"\w*[A-Z_]\w*", name)}
    assert names
    assert names - words_in_code() == set()


def pattern_of(shown: list[str]) -> str:
    """A line of three dots stands for any lines."""
    return "".join(r"(?:.*\n)*?" if line == "..." else re.escape(line) + "\n" for line in shown)


@pytest.mark.parametrize("name", ["architecture.md", "tiles.md", "attention.md", "matmuls.md"])
def test_the_output_that_it_shows_is_real(
    name: str, tmp_path: Path, monkeypatch: pytest.MonkeyPatch
) -> None:
    monkeypatch.chdir(tmp_path)
    blocks = FENCED_BLOCK.findall((ROOT / "docs" / name).read_text())
    for block in blocks:
        if fusion := re.match(r"fusion (\w+)", block):
            Path(f"{fusion[1]}.fuse").write_text(block)

    transcripts = [block.splitlines() for block in blocks if block.startswith("$ fusewright ")]
    assert transcripts
    for command, *shown in transcripts:
        result = cli(*shlex.split(command)[2:])
        assert result.returncode == 0, result.stderr
        if not re.fullmatch(pattern_of(shown), result.stdout):
            pytest.fail(f"This now prints:\n{command}\n{result.stdout}")
