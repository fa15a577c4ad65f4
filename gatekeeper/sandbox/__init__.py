"""What surrounds a sandbox. `firewall` makes nftables rules, and all the rest serves `run`.

run            the order of the steps, from the first check to the closing summary
profiles/      turns the policy's `run:` section and the options into a plan
live_policy    reloads the policy's files that lie outside the shared folders
earlier_runs   remembers the folders that a sandbox could write to
prepare        works out all that the sandbox gets
journal        the work that follows the command, which the next run finishes if this one is killed
run_folder     holds the journal and the sandbox's private files, in the state folder
policy_trust   refuses a policy that an earlier command may have changed

Files
layout         decides what is shared and protected, with toolchains, venv, logins and scan
secret_values  fetches the real values, and copies finds and redacts them in shared files
view           the resulting plan, whose paths are resolved by paths
mounts         turns that plan into bubblewrap's arguments
monitor        notices when the host replaces a protected file, with path_events
guards         protects that file again, with freeze, snapshot and mount_helper
system_files   copies of files in /etc that would not work inside; browsers adds the NSS database
obeyed_files   names the changed files that tools on the host obey
git/           all that protects repositories

Network
network        the namespace whose only way out is the gate
publish        forwards the host's ports into it
host_ports     lets it reach ports of the host's loopback

Processes
process        starts and ends the sandbox, with syscalls, terminal and variables
               (which client_settings and optional_secrets complete)
job_control    Ctrl-Z and Ctrl-C, with freeze and terminal_modes
wrappers       puts a script in front of a program
gh_wrapper     puts gh_pr_create in the place of `gh pr create`, where GraphQL is closed
inside         the last step before the command, which runs in the sandbox

host           finds the programs that `run` needs
doctor         checks the machine, and holds the AppArmor profile
summary        tells the user what was refused
"""
