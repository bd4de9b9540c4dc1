"""Commands that change a group: failover, switchover, rejoin, reseed, restore and the like."""
