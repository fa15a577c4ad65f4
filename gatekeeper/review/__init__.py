"""Questions about a loaded policy. No verdict of the gate depends on anything here.

diff     what two policies allow, compared over `samples`, `action_samples` and `resolutions`,
         and gathered into `changes`
history  a policy as it was at a git commit
lint     what `policy check` finds, with `voids` and `forges`
testing  runs a policy's `tests:`
traffic  past requests, judged again; `learn` proposes rules for them
"""
