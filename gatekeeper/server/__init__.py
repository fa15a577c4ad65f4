"""The gate as a process: its sockets, its workers, reloading and stopping.

    serve ---> single -----------------> worker
          \\--> supervisor -> jobs -----> workers
    gateway -> supervisor -> jobs -----> workers, and a controller

settings   how a gate is set up; `plan` is what a gateway settles before it forks
listeners  binds every socket first
tuning     the process's own limits
watch      reloads a policy, once `writers` (over `inotify`) says that its files are whole
policies      a gateway's folder of policies
"""
