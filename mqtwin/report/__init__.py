"""`mqtwin report`: what a group has done in a period, for an auditor."""
