package main

// serviceFlags say how a job ranks among others.
var serviceFlags = [][2]string{
	{"qos", "the service `LEVEL`: best-effort, controlled or guaranteed (default best-effort)"},
	{"priority", "go before this node's jobs with a lower `N`, from -100 to 100 (default 0)"},
	{"max-fails", "stop the job once `N` tasks have failed (default never)"},
	{"reservation", "run inside the reservation with this `ID`; see 'peergrid reserve'"},
}
