"""`gatekeeper console`: a page in the browser, on the API of `live`.

server   serves the page, and checks who calls
gates    the gates that the page shows, and the calls that it may make to them
stream   merges their event streams, for one open page
history  what happened before the page was opened
page/    plain JavaScript modules, of which console.js is the first

The console is a process of its own, so that no browser can take time from a gate.
"""
