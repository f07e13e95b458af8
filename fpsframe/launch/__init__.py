"""Processes: starting and stopping RUN and CONF, what they do as a process, and their log."""
