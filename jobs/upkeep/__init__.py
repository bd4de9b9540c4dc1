"""The work of maintain and audit: retention, merging of files, and checks of the history."""
