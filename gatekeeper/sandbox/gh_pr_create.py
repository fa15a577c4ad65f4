"""Stands for `gh pr create` inside a sandbox, and opens the pull request through the REST API.

Its text is run by a bare interpreter, so it imports only the standard library. Its first argument
is the real gh.
"""

import argparse
import subprocess
import sys


def _output(*command: str) -> str:
    return subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout.strip()


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        "gh pr create",
        description="In this sandbox, it takes only these options.",
        allow_abbrev=False,
    )
    for names in "-t --title", "-b --body", "-B --base", "-H --head", "-R --repo":
        parser.add_argument(*names.split())
    parser.add_argument("-F", "--body-file", type=argparse.FileType(encoding="utf-8"))
    for names in "-d --draft", "-f --fill", "--fill-first", "--no-maintainer-edit":
        parser.add_argument(*names.split(), action="store_true")
    return parser


def _parse(parser: argparse.ArgumentParser, words: list[str]) -> argparse.Namespace:
    """A body often starts with a dash, which argparse would take for an option."""
    texts, rest = {"-t": "--title", "-b": "--body"}, iter(words)
    names = (texts.get(word, word) for word in rest)
    return parser.parse_args([f"{n}={next(rest, '')}" if n in texts.values() else n for n in names])


def _from_commits(base: str, head: str, only_first: bool) -> tuple[str, str]:
    commits = _output("git", "rev-list", "--reverse", head, "--not", f"--remotes=*/{base}").split()
    if not commits:
        sys.exit(f"gh pr create: there are no commits between {base} and {head}")
    show = "git", "log", "--no-walk=unsorted", "--no-show-signature"
    if only_first or len(commits) == 1:
        return _output(*show, "--format=%s", commits[0]), _output(*show, "--format=%b", commits[0])
    return head.replace("-", " ").replace("_", " "), _output(*show, "--format=- %s", *commits)


def main(gh: str, *words: str) -> None:
    options = _parse(parser := _parser(), list(words))
    fill = options.fill or options.fill_first
    if not (options.title or fill):
        parser.error("give --title, or --fill")
    name = "/".join(options.repo.split("/")[-2:]) if options.repo else "{owner}/{repo}"
    base = options.base or _output(gh, "api", f"repos/{name}", "--jq", ".default_branch")
    head = options.head or _output("git", "symbolic-ref", "--short", "HEAD")
    title, body = _from_commits(base, head, options.fill_first) if fill else ("", "")
    given = options.body_file.read() if options.body_file else options.body
    fields = [
        *(f"--raw-field={key}={value}" for key, value in (("base", base), ("head", head))),
        f"--raw-field=title={options.title or title}",
        f"--raw-field=body={body if given is None else given}",
        *["--field=draft=true"] * options.draft,
        *["--field=maintainer_can_modify=false"] * options.no_maintainer_edit,
    ]
    subprocess.run([gh, "api", f"repos/{name}/pulls", *fields, "--jq", ".html_url"], check=True)


if __name__ == "__main__":
    try:
        main(*sys.argv[1:])
    except subprocess.CalledProcessError as error:
        sys.exit(error.returncode)
