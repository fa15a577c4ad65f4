"""An egress firewall and credential-brokering proxy for code sandboxes.

Each package opens with its own map. Beside them:

client    a gateway's control API, for an operator's programs
          (`live_client` is for approvals and events; both use `control_address`)
identity  who a client is: a sandbox, with its policy and its placeholders
reasons   every reason that the gate gives for a verdict
limits    sizes and deadlines that bound what a peer can cost
quota     how much one sandbox may use
state     the state folder and its keys
operator_output  lines for the operator, on standard error
"""
