package sim

import (
	"errors"
	"time"

	"quotaledger/ledger/counter"
	"quotaledger/policy"
)

type store int

const (
	redis store = iota
	kafka
	clickHouse
	stores
)

func (s store) String() string { return [stores]string{"Redis", "Kafka", "ClickHouse"}[s] }

// process is one boot of one role.
type process struct {
	name        string
	dead        bool
	pausedUntil policy.Instant
	cutUntil    [stores]policy.Instant
	// reboot starts the next process in its place.
	reboot func() *process
	// enforcer is nil for the other roles.
	enforcer *boot
}

type fault struct {
	name   string
	inject func(*world)
}

const (
	importFault     = "import usage or top up"
	redisClockFault = "set Redis's clock far off"
)

var faults = []fault{
	{"kill a process", func(w *world) { w.kill(pick(w, w.processes...), w.between(0, 3*time.Second)) }},
	{"kill an enforcer", func(w *world) { w.kill(w.anEnforcer(), w.span()) }},
	{"stop an enforcer", func(w *world) { w.drain(w.anEnforcer()) }},
	{"delete an enforcer's disk", (*world).deleteDisk},
	{"pause a process", (*world).pause},
	{"cut a process from a store", func(w *world) { w.cut(pick(w, w.processes...), pick(w, redis, kafka, clickHouse)) }},
	{"cut an enforcer from Kafka", func(w *world) { w.cut(w.anEnforcer(), kafka) }},
	{"stop Redis", func(w *world) { w.outage(redis) }},
	{"stop Kafka", func(w *world) { w.outage(kafka) }},
	{"stop ClickHouse", func(w *world) { w.outage(clickHouse) }},
	{"flush Redis", (*world).flush},
	{"restart Redis empty", func(w *world) { w.replaceRedis(w.redis); w.flush(); w.outage(redis) }},
	{"fail Redis over to a lagging replica", (*world).failOver},
	{"bring back an old Redis", (*world).rollBack},
	{redisClockFault, (*world).jumpRedisClock},
	{"start an enforcer with its clock far off", (*world).restartWithWrongClock},
	{"fill an enforcer's disk", (*world).fillDisk},
	{importFault, (*world).importUsage},
}

func (w *world) inject() {
	f := pick(w, w.scenario.faults...)
	w.log("fault: %s", f.name)
	w.reached("fault: " + f.name)
	f.inject(w)
}

// span is how long a fault lasts: often a moment, and often past a seal and an abandonment.
func (w *world) span() time.Duration {
	return w.between(0, pick(w, 500*time.Millisecond, 4*time.Second, 14*time.Second))
}

// lasting returns when a fault that starts now ends.
func (w *world) lasting() policy.Instant {
	end := w.now.Add(w.span())
	w.disturb(end)
	return end
}

func (w *world) anEnforcer() *process { return w.processes[w.IntN(w.scenario.enforcers)] }

func (w *world) pause() {
	p := pick(w, w.processes...)
	p.pausedUntil = max(p.pausedUntil, w.lasting())
	w.log("%s is paused until %s", p.name, p.pausedUntil.Sub(w.start))
}

func (w *world) cut(p *process, from store) {
	p.cutUntil[from] = max(p.cutUntil[from], w.lasting())
	w.log("%s is cut from %s until %s", p.name, from, p.cutUntil[from].Sub(w.start))
}

func (w *world) outage(of store) {
	w.downUntil[of] = max(w.downUntil[of], w.lasting())
	w.log("%s is down until %s", of, w.downUntil[of].Sub(w.start))
}

// kill ends a process at once. The next one is still cut off from the same stores.
func (w *world) kill(p *process, down time.Duration) {
	if p.dead {
		return
	}
	p.dead = true
	w.log("%s dies for %s", p.name, down)
	w.disturb(w.now.Add(down))
	w.after(down, func() {
		for i := range w.processes {
			if w.processes[i] == p {
				w.processes[i] = p.reboot()
				w.processes[i].cutUntil = p.cutUntil
			}
		}
	})
}

func (w *world) flush() {
	w.redis.Flush()
	w.lostRedis()
}

func (w *world) replaceRedis(with *counter.Memory) {
	w.standby = append(w.standby, w.redis)
	w.redis = with.Clone()
	w.redisLife++
	w.lostRedis()
}

func (w *world) lostRedis() {
	w.log("Redis is not what it was")
	w.disturb(w.now)
	w.model.forgetRepairs()
	for _, a := range w.model.order {
		w.endLeases(a, neverOver, "Redis was lost")
	}
	if w.downUntil[kafka] > w.now {
		w.reached(lostWithKafkaDown)
	}
}

func (w *world) failOver() {
	replica, lag, back := w.redis.Clone(), w.between(0, 3*time.Second), w.chance(0.5)
	w.spawn(nil, func() {
		w.sleep(lag)
		master := w.redis
		w.replaceRedis(replica)
		if back {
			away := w.between(0, 8*time.Second)
			w.disturb(w.now.Add(away))
			w.sleep(away)
			w.replaceRedis(master)
			w.reached(failedBack)
		}
	})
	w.disturb(w.now.Add(lag))
}

func (w *world) rollBack() {
	if len(w.standby) == 0 || w.chance(0.3) {
		w.standby = append(w.standby, w.redis.Clone())
		return
	}
	w.replaceRedis(pick(w, w.standby...))
}

var errNoAnswer = errors.New("no answer")

// timeout is how long a caller waits for a store that does not answer.
const timeout = 250 * time.Millisecond

// reach makes a call to a store, which may be delayed, lost or overtaken by a fault. risk multiplies
// the chance of that, so that rare calls meet enough faults too. do may run after reach has returned,
// or not at all.
func reach[T any](w *world, p *process, to store, risk float64, do func() (T, error)) (answer T, err error) {
	const (
		lostRequest = iota
		lateRequest
		lostReply
		stallBefore
		stallAfter
		faultDuringCall
		nothing
	)
	callFault := nothing
	if w.faulty && w.chance(w.scenario.callFaultRate*risk) {
		callFault = w.IntN(nothing)
	}
	switch callFault {
	case stallBefore:
		w.stall(p)
	case faultDuringCall:
		w.inject()
	}
	w.sleep(w.between(50*time.Microsecond, time.Millisecond))
	if w.now < max(w.downUntil[to], p.cutUntil[to]) || callFault == lostRequest {
		w.sleep(pick(w, 0, timeout))
		return answer, errNoAnswer
	}
	if callFault == lateRequest {
		life := w.redisLife
		w.after(w.lasting().Sub(w.now), func() {
			if to != redis || life == w.redisLife {
				w.log("a late call of %s reaches %s", p.name, to)
				_, _ = do()
			}
		})
		w.sleep(timeout)
		return answer, errNoAnswer
	}
	got, err := do()
	switch callFault {
	case lostReply:
		w.reached("lost replies")
		w.sleep(timeout)
		return answer, errNoAnswer
	case stallAfter:
		w.stall(p)
	}
	w.sleep(w.between(50*time.Microsecond, time.Millisecond))
	return got, err
}

// stall holds up one actor while the rest of its process goes on.
func (w *world) stall(p *process) {
	d := w.lasting().Sub(w.now)
	w.log("an actor of %s stalls for %s", p.name, d)
	w.sleep(d)
}

// The interleavings that the guards exist for. A test demands that the seeds reach each.
const (
	lostWithKafkaDown   = "interleaving: Redis is lost while Kafka is down"
	settledTwice        = "interleaving: two enforcers refund one ticket"
	takingWithoutKafka  = "interleaving: an enforcer takes on after losing Kafka for longer than an abandonment"
	lateTake            = "interleaving: a take runs after a seal and a true up have passed it"
	pausedAcrossSeal    = "interleaving: an enforcer wakes with a grant from before a true up"
	staleRepair         = "interleaving: a reconciler writes a total that another has overtaken"
	failedBack          = "interleaving: Redis fails over and back"
	flushedDuringProof  = "interleaving: Redis is lost again just before a proof ends"
	restartedInAnOutage = "interleaving: an enforcer restarts with some of its allowance spent"
	startedAgain        = "interleaving: an enforcer finds that it has stamped entries in the future"
)

// Interleavings names those situations, as Report.Reached does.
func Interleavings() []string {
	return []string{
		lostWithKafkaDown, settledTwice, takingWithoutKafka, lateTake, pausedAcrossSeal, staleRepair, failedBack, flushedDuringProof, restartedInAnOutage, startedAgain,
		usedPastGoal, fencedMove, doubledMove, reportInBoth, inheritedDebt, inheritedNothing, loweredPastWatermark, besideFirstRelease,
		spentLate, askedForLeased, besideOlder,
	}
}
