package counter

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"math/rand/v2"
	"net"
	"net/url"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/redis/go-redis/v9/logging"
	"github.com/redis/go-redis/v9/maintnotifications"

	"quotaledger/policy"
)

// Config says where a region's Redis is.
type Config struct {
	// URL is one of these, with rediss in place of redis for TLS:
	//
	//	redis://[USER:PASSWORD@]HOST[:PORT][/DB]
	//	redis+cluster://[USER:PASSWORD@]HOST:PORT[,HOST:PORT...]
	//	redis+sentinel://[USER:PASSWORD@]HOST:PORT[,HOST:PORT...]/MASTER[/DB][?sentinel_password=PASSWORD]
	URL string
	// TLS turns TLS on, whatever the scheme. Without it, rediss trusts the system's roots.
	TLS *tls.Config
}

// Redis is a region's counters. It is safe for concurrent use.
type Redis struct {
	client redis.UniversalClient
	// cluster is client, if that is a Cluster's.
	cluster *redis.ClusterClient
	address string
	keys    *keyspace
	scripts scripts
	random  func() uint64
	// groups has one member for a single server. A Cluster has one for each bucket, and a last one for the registry.
	groups []*keyGroup

	mu sync.Mutex
	// queues holds the requests that wait to be sent, by server address. One goroutine drains each.
	queues  map[string]chan *request
	closed  chan struct{}
	workers sync.WaitGroup
}

var redisKeys = newKeyspace("ql")

// silenceClient switches off go-redis's log, which is global to the process and only repeats on
// standard error the errors that calls return.
var silenceClient = sync.OnceFunc(logging.Disable)

// Open connects to Redis, and fails if it does not answer.
func Open(ctx context.Context, config Config) (*Redis, error) {
	r, err := New(config)
	if err != nil {
		return nil, err
	}
	if _, err := r.Time(ctx); err != nil {
		return nil, errors.Join(fmt.Errorf("cannot reach %w", err), r.Close())
	}
	return r, nil
}

// New is Open without the check, for an enforcer that restarts in the middle of an outage.
func New(config Config) (*Redis, error) {
	silenceClient()
	options, err := config.options()
	if err != nil {
		return nil, err
	}
	r := &Redis{
		address: strings.Join(options.Addrs, ","), keys: redisKeys, scripts: newScripts(),
		random: rand.Uint64, queues: map[string]chan *request{}, closed: make(chan struct{}),
	}
	r.groups, options.OnConnect = newKeyGroups(r.keys, options.IsClusterMode), r.identifyConnection
	switch {
	case options.IsClusterMode:
		r.cluster = redis.NewClusterClient(options.Cluster())
		r.client = r.cluster
	case options.MasterName != "":
		r.client = redis.NewFailoverClient(options.Failover())
	default:
		r.client = redis.NewClient(options.Simple())
	}
	return r, nil
}

// errURL never quotes the URL, which may hold a password.
var errURL = errors.New("the Redis URL is not valid: write redis://HOST:PORT, redis+cluster://HOST:PORT,HOST:PORT or " +
	"redis+sentinel://HOST:PORT,HOST:PORT/MASTER, with rediss for TLS and any password percent-encoded")

func (c Config) options() (*redis.UniversalOptions, error) {
	u, hosts, err := parseURL(c.URL)
	if err != nil {
		return nil, err
	}
	scheme, topology, _ := strings.Cut(u.Scheme, "+")
	password, _ := u.User.Password()
	o := &redis.UniversalOptions{
		Username: u.User.Username(), Password: password, TLSConfig: c.TLS,
		// Never retried: a script may have run, and a second run would take the units twice.
		MaxRetries: -1, MaxRedirects: -1, DialerRetries: 1,
		ContextTimeoutEnabled: true, DialTimeout: 2 * time.Second, ReadTimeout: longestCall, WriteTimeout: longestCall,
		Protocol: 2, DisableIdentity: true,
		MaintNotificationsConfig: &maintnotifications.Config{Mode: maintnotifications.ModeDisabled},
	}
	if scheme == "rediss" && c.TLS == nil {
		o.TLSConfig = &tls.Config{MinVersion: tls.VersionTLS12}
	}
	port, database, query := "6379", strings.Trim(u.Path, "/"), u.Query()
	if topology == "sentinel" {
		port = "26379"
		o.MasterName, database, _ = strings.Cut(database, "/")
		o.SentinelUsername, o.SentinelPassword = query.Get("sentinel_username"), query.Get("sentinel_password")
		query.Del("sentinel_username")
		query.Del("sentinel_password")
	}
	o.IsClusterMode = topology == "cluster"
	o.DB, err = strconv.Atoi(cmp.Or(database, "0"))
	valid := topology == "" && len(hosts) == 1 || o.IsClusterMode && o.DB == 0 || o.MasterName != ""
	if err != nil || !valid || len(query) > 0 || scheme != "redis" && scheme != "rediss" {
		return nil, errURL
	}
	for _, host := range hosts {
		h, err := url.Parse("//" + host)
		if err != nil || h.Hostname() == "" {
			return nil, errURL
		}
		o.Addrs = append(o.Addrs, net.JoinHostPort(h.Hostname(), cmp.Or(h.Port(), port)))
	}
	return o, nil
}

// parseURL takes out the list of hosts, which url.Parse does not know.
func parseURL(text string) (*url.URL, []string, error) {
	scheme, rest, _ := strings.Cut(text, "://")
	end := strings.IndexAny(rest+"/", "/?#")
	start := strings.LastIndex(rest[:end], "@") + 1
	u, err := url.Parse(scheme + "://" + rest[:start] + "host" + rest[end:])
	if err != nil || u.Fragment != "" || strings.Contains(u.Path, "@") {
		return nil, nil, errURL
	}
	return u, strings.Split(rest[start:end], ","), nil
}

// Close ends the connections. Takes that are waiting fail.
func (r *Redis) Close() error {
	r.mu.Lock()
	select {
	case <-r.closed:
		r.mu.Unlock()
		return nil
	default:
		close(r.closed)
	}
	r.mu.Unlock()
	err := r.client.Close()
	r.workers.Wait()
	return err
}

// Address is the servers that the URL named, without any password.
func (r *Redis) Address() string { return r.address }

// Time reads Redis's clock.
func (r *Redis) Time(ctx context.Context) (policy.Instant, error) {
	now, err := r.client.Time(ctx).Result()
	if err != nil {
		return 0, r.failed(ctx, err)
	}
	return policy.InstantOf(now), nil
}

// masters returns a client for each server that holds keys.
func (r *Redis) masters(ctx context.Context) ([]redis.Cmdable, error) {
	if r.cluster == nil {
		return []redis.Cmdable{r.client}, nil
	}
	var mu sync.Mutex
	var masters []redis.Cmdable
	err := r.cluster.ForEachMaster(ctx, func(_ context.Context, master *redis.Client) error {
		mu.Lock()
		defer mu.Unlock()
		masters = append(masters, master)
		return nil
	})
	if err != nil {
		return nil, r.failed(ctx, err)
	}
	return masters, nil
}

// Eviction returns a warning if Redis may delete counters to free memory, or "".
// It reads INFO, because hosted servers refuse CONFIG, and finds nothing where INFO is refused too.
func (r *Redis) Eviction(ctx context.Context) (string, error) {
	masters, err := r.masters(ctx)
	if err != nil {
		return "", err
	}
	for _, master := range masters {
		fields, err := info(ctx, master, "memory")
		if err != nil {
			return "", r.failed(ctx, err)
		}
		if rule := fields["maxmemory_policy"]; rule != "" && rule != "noeviction" {
			return fmt.Sprintf("Redis at %s has maxmemory-policy %s, so it may delete counters and admit too much; set it to noeviction", r.address, rule), nil
		}
	}
	return "", nil
}

// group returns a number that is equal for buckets whose keys may share one call of a script. A Cluster
// allows only one hash tag in a call.
func (r *Redis) group(bucket int) int {
	if r.cluster == nil {
		return 0
	}
	return bucket
}
