"""Files and pipes of every format, as chunks of Arrow columns."""
