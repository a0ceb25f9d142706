"""The files that jobs can come from: tables, SWF traces, submit files, workflows and earlier runs."""
