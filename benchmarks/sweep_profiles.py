"""The sweep's rows for profiles and `doctor`, as a user in a namespace with no route out."""

from benchmarks.sweep_rig import KIB, prose, row
from tests.run.conftest import new_user
from tests.run.developer import Developer
from tests.run.user import open_the_way
from tests.verify.lab import Lab


def _lab(rig):
    lab = rig.lasting(Lab(rig.new_folder()).__enter__())
    lab.start_witness()
    open_the_way(lab.box, lab.folder)
    return lab


def _user(rig):
    user = rig.stack.enter_context(new_user(rig.once(_lab)))
    user.warm = user.program  # The start is what is measured.
    return user


@row("`doctor`")
def doctor(rig, _):
    user = _user(rig)

    def job():
        assert "works here" in user.finish(user.command(*user.program, "doctor")).stdout

    return job


@row("`run claude` with its profile: a later start, N skills of 2 KiB", 30)
def profile(rig, n):
    developer = rig.stack.enter_context(Developer(_user(rig), rig.pki, rig.folder))
    developer.stand_in("claude")
    for k in range(n):
        developer.save(f".claude/skills/skill-{k}/SKILL.md", prose(2 * KIB).decode())

    def job():
        assert len(developer.gatekeeper("run", "claude", "ls ~/.claude/skills").stdout.split()) == n

    job()
    return job
