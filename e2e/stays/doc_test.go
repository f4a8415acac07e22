// Package stays holds the scenarios on clusters with little room: the forecast, work that
// stays through a reboot, the servers' quorum, and the side effects of drainhold's writes.
package stays
