"""The settings and hooks that are known not to make git run a program."""

import re

# Commands such as init, clone and remote add write these keys.
_KEYS = re.compile(
    r"core\.(?:repositoryformatversion|filemode|bare|logallrefupdates|ignorecase|symlinks|eol"
    r"|autocrlf|precomposeunicode|sparsecheckout|sparsecheckoutcone|sharedrepository|longpaths)"
    r"|extensions\.(?:objectformat|refstorage|worktreeconfig|relativeworktrees|preciousobjects)"
    r"|remote\..+\.(?:url|pushurl|fetch|push|tagopt|mirror|promisor|partialclonefilter"
    r"|gh-resolved|lfsurl)|remote\.pushdefault|push\.(?:default|autosetupremote)|fetch\.prune"
    r"|branch\..+\.(?:remote|pushremote|merge|rebase|description|(?:vscode|gh|github|gk)-[\w-]+)"
    r"|remote\..+\.glab-resolved|gui\.(?:wmstate|geometry)|maintenance\.strategy"
    r"|submodule\.(?:active|.+\.(?:url|active|branch))|pull\.(?:rebase|ff)|index\.sparse|gc\.auto"
    r"|lfs\.(?:repositoryformatversion|url|pushurl|(?:.+\.)?(?:access|locksverify))"
    r"|filter\.lfs\.required|receive\.denynonfastforwards|(?:commit|tag)\.gpgsign"
    r"|user\.(?:name|email)|init\.defaultbranch"
    # People and build tools pass these to `clone -c`.
    r"|(?:advice|color|rerere|status|pack)\..+|http\.(?:postbuffer|version|lowspeed(?:limit|time))"
    r"|core\.(?:quotepath|compression|untrackedcache|whitespace|safecrlf|abbrev|preloadindex)"
    r"|merge\.(?:conflictstyle|ff)|diff\.(?:renames|algorithm)|rebase\.auto(?:stash|squash)"
    r"|maintenance\.auto|gc\.auto(?:detach|packlimit)|remote\..+\.prune|protocol\.version"
)
# These keys are harmless only with these values, which turn a program off or name Git LFS.
_PAIRS = {
    ("core.fsmonitor", "false"),
    ("core.hookspath", "/dev/null"),
    ("filter.lfs.clean", "git-lfs clean -- %f"),
    *(("filter.lfs.smudge", f"git-lfs smudge{skip} -- %f") for skip in ("", " --skip")),
    *(("filter.lfs.process", f"git-lfs filter-process{skip}") for skip in ("", " --skip")),
}
# For a URL of this form, git runs the program git-remote-NAME.
_REMOTE_HELPER = re.compile(r"[\w+.-]+::")
# `git lfs install` writes this hook. Its message differs between versions.
_LFS_HOOK = re.compile(
    r"#!/bin/sh\ncommand -v git-lfs >/dev/null 2>&1 \|\| \{ (?:echo|printf) >&2"
    r"""(?: "(?:[\w .,;'()/%-]|\\n)*")+; exit 2; \}\n"""
    r'git lfs (?:pre-push|post-checkout|post-commit|post-merge) "\$@"\n',
    re.ASCII,
)
# `--continue` runs the matching lines of these files. A merge strategy with a slash is a program.
COMMANDS_IN_PROGRESS = {
    "rebase-merge/git-rebase-todo": re.compile(r"^\s*(?:x|exec)\s"),
    "rebase-merge/strategy": re.compile("/"),
    "sequencer/opts": re.compile("/"),
}


def is_harmless(key: str, value: str | None) -> bool:
    if key.endswith(("url", "remote", "pushdefault")) and _REMOTE_HELPER.match(value or ""):
        return False
    return bool(_KEYS.fullmatch(key)) or (key, value) in _PAIRS


def is_lfs_hook(text: str) -> bool:
    return bool(_LFS_HOOK.fullmatch(text))
