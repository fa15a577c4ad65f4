# Lets `gatekeeper run` make user namespaces where AppArmor restricts them, as on Ubuntu 24.04.
# It confines nothing. The command in the sandbox still cannot make a user namespace.

abi <abi/4.0>,
include <tunables/global>

profile gatekeeper "@PROGRAM@" flags=(unconfined) {
  userns,

  include if exists <local/gatekeeper>
}
