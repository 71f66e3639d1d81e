"""Machines and login nodes that are reached by the user's own `ssh`.

One session for each host runs `gateway.py` there, and `tunnel.py` is its end here. The agents'
connections and a batch system's commands all travel on the session's standard input and output, so
a site need allow no port forwarding, and asks for a second factor at most once.
"""
