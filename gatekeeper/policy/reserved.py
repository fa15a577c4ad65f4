"""An address of this machine that no gate dials, whatever its policy says."""

# Every console listens here. As no gate needs to be told of one, there is no moment at which a
# sandbox can reach it, even through a gate of another user or another state folder.
CONSOLE_ADDRESS = "127.71.75.2"
