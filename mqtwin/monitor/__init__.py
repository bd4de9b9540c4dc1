"""Commands that inspect a group and change no role: status, check, wait and verify."""
