"""The gate as processes: its sockets, its workers, reloading and stopping.

    serve -> single ---------------------------------------------------> worker
    serve -> several -> supervisor <-- a channel --> worker_process ---> worker
    gateway ----------> supervisor <-- a channel --> worker_process ---> gateway_worker
                                   <-- a channel --> controller

settings      says how a gate is set up; `context` adds what a gateway settles before it forks
listeners     binds every socket before anything starts
children      forks a child and opens its `channel`; `messages` lists what travels on it
live          connects the API for approvals and live events to the workers
signals       turns SIGTERM and SIGINT into a drain
stderr        keeps a standard error that nobody reads from blocking the gate
tuning        sets the process's allocator, garbage collector and descriptor limit
watch         notices when a policy's files change
writers       tells, through `inotify`, whether such a file may be cut short
policy_files  reads a policy or a gateway's folder, and lets only complete files widen it
"""
