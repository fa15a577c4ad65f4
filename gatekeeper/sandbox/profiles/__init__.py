"""Acts on a policy's `run:` section, which is what makes `gatekeeper run claude` one command.

plan         joins the policy, the options and what is discovered into one RunPlan
discovery    what `discover:` adds to a policy, and the file that `policy init --profile` writes
finding      what each kind of discovery is given, and what it returns
registries   the user's package registries, with file_hosts
questions    asks a server before the start; answers remembers what was slow to learn
git_host     the project's git host, and GitHub's token, with repository_writes
home         the home that lasts for each project
agents       each agent's settings, with carried_settings, which leaves logins out
sign_in      `gatekeeper login`, with subscriptions, which knows each agent's login files
overview     the lines that are printed at the start
"""
