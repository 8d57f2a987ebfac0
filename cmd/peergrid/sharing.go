package main

// serviceFlags say how a job ranks among others.
var serviceFlags = [][2]string{
	{"qos", "the service `LEVEL`: best-effort, controlled or guaranteed (default best-effort)"},
	{"priority", "go before this node's jobs with a lower `N`, from -100 to 100 (default 0)"},
	{"optimize", "pick workers for `WHAT`: time, cost, reliability, or weights such as 'time=2,cost=1' (default time)"},
	{"deadline", "refuse the job unless it can finish by `WHEN`, such as 2h or 18:00; needs --estimate (default none)"},
	{"budget", "spend at most this many `CREDITS` (default no limit)"},
	{"value", "the `WORTH` of meeting the deadline, beside this node's other jobs (default 1)"},
	{"max-fails", "stop the job once `N` tasks have failed (default never)"},
	{"reservation", "run inside the reservation with this `ID`; see 'peergrid reserve'"},
}
