"""The live view of runs, which `novatorch dashboard` serves. It needs the extra `dashboard`."""
