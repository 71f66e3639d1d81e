"""The handlers of client requests, a module for each concern. Importing one registers it."""

# ruff: noqa: F401, I001
from headrace.server.handlers import control, dags, elastic, follow, history, instance, listing
from headrace.server.handlers import nests, providers, resources, scheduling, stdin, submit
from headrace.server.handlers import details, failures, numbers, output_files, parent, rerun
from headrace.server.handlers import updates, workflow
