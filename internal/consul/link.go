package consul

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	consulapi "github.com/hashicorp/consul/api"

	"github.com/drainhold/drainhold/internal/api"
	"github.com/drainhold/drainhold/internal/capped"
	"github.com/drainhold/drainhold/internal/textfile"
)

const (
	defaultAddress = "127.0.0.1:8500"
	// unset fills the settings that api.NewClient would otherwise take from the
	// environment. RoundTrip removes it again.
	unset = "(unset)"
	// idleFor closes connections that only a drain had use for.
	idleFor = 30 * time.Second
	// mostConnections leaves others most of the 200 that Consul takes from one address.
	mostConnections = 32
)

// link is the connection to the local agent. As the API client's transport, it
// gives each request the credentials that are on disk at that moment.
type link struct {
	config Config
	base   *url.URL
	socket string
	http   *http.Client
	// client fails if the address is bad.
	client func() (*consulapi.Client, error)

	mu        sync.Mutex
	transport *http.Transport
	builtFrom string
}

func newLink(config Config) *link {
	l := &link{config: config}
	l.http = &http.Client{
		Transport: l,
		// The token must go nowhere else.
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
	}
	var badAddress error
	l.base, l.socket, badAddress = parseAddress(config.Address, config.TLS)
	l.client = sync.OnceValues(func() (*consulapi.Client, error) {
		if badAddress != nil {
			return nil, badAddress
		}
		return consulapi.NewClient(&consulapi.Config{
			Scheme: l.base.Scheme, Address: l.base.Host, PathPrefix: l.base.Path, HttpClient: l.http,
			Token: unset, Namespace: unset, Partition: unset,
		})
	})
	return l
}

func parseAddress(address string, useTLS bool) (base *url.URL, socket string, err error) {
	address = cmp.Or(strings.TrimSpace(address), defaultAddress)
	if strings.Contains(address, "{{") {
		return nil, "", fmt.Errorf("the template %q gives no single address for Consul here; set consul.address to a plain one", address)
	}
	full := address
	if path, ok := strings.CutPrefix(address, "unix://"); ok && path != "" {
		full, socket = "http://localhost", path
	} else if !strings.Contains(address, "://") {
		full = "http://" + address
	}
	base, err = url.Parse(full)
	if err != nil || base.Host == "" || base.Scheme != "http" && base.Scheme != "https" {
		// What precedes an @ is a password.
		shown := address[strings.LastIndex(address, "@")+1:]
		return nil, "", fmt.Errorf("%q is not a Consul address; give HOST:PORT, http://HOST:PORT, https://HOST:PORT or unix:///PATH", shown)
	}
	if useTLS {
		base.Scheme = "https"
	}
	base.Path = strings.TrimRight(base.Path, "/")
	return base, socket, nil
}

type filteredKey struct{}

// watchFiltering gives a context, and a flag that is set once Consul admits
// having filtered an answer under it. The API client hides that for agent lists.
func watchFiltering(ctx context.Context) (context.Context, *atomic.Bool) {
	filtered := new(atomic.Bool)
	return context.WithValue(ctx, filteredKey{}, filtered), filtered
}

func (l *link) RoundTrip(request *http.Request) (*http.Response, error) {
	token, tokenErr := l.token()
	transport, tlsErr := l.currentTransport()
	if err := cmp.Or(tokenErr, tlsErr); err != nil {
		if request.Body != nil {
			request.Body.Close()
		}
		return nil, err
	}
	request = request.Clone(request.Context())
	request.Header.Del("X-Consul-Token")
	if token != "" {
		request.Header.Set("X-Consul-Token", token)
	}
	if user := l.base.User; user != nil {
		password, _ := user.Password()
		request.SetBasicAuth(user.Username(), password)
	}
	params := request.URL.Query()
	for _, name := range []string{"ns", "partition"} {
		if params.Get(name) == unset {
			params.Del(name)
		}
	}
	request.URL.RawQuery = params.Encode()

	response, err := capped.Transport{RoundTripper: transport}.RoundTrip(request)
	if err == nil && response.Header.Get("X-Consul-Results-Filtered-By-ACLs") == "true" {
		if filtered, ok := request.Context().Value(filteredKey{}).(*atomic.Bool); ok {
			filtered.Store(true)
		}
	}
	return response, err
}

func (l *link) token() (string, error) {
	token := strings.TrimSpace(l.config.Token)
	if file := l.config.TokenFile; file != "" {
		switch inFile, err := textfile.Token(file); {
		case err != nil || inFile != "":
			return inFile, err
		case token == "":
			return "", fmt.Errorf("the token file %s is empty; put the token's secret ID in it", file)
		}
	}
	if strings.ContainsFunc(token, func(r rune) bool { return r < ' ' || r > '~' }) {
		return "", errors.New("the Consul token is not one line of plain text; it must be the secret ID alone")
	}
	return token, nil
}

// currentTransport makes a new transport whenever the TLS files have changed.
func (l *link) currentTransport() (*http.Transport, error) {
	stamp := l.tlsStamp()
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.transport != nil && stamp == l.builtFrom {
		return l.transport, nil
	}
	transport := &http.Transport{IdleConnTimeout: idleFor, MaxConnsPerHost: mostConnections, MaxIdleConnsPerHost: mostConnections}
	if l.socket != "" {
		transport.DialContext = func(ctx context.Context, _, _ string) (net.Conn, error) {
			return new(net.Dialer).DialContext(ctx, "unix", l.socket)
		}
	}
	if c := l.config; l.base.Scheme == "https" {
		err := textfile.CheckCerts(c.CAFile, c.CertFile, c.KeyFile)
		if err != nil {
			return nil, fmt.Errorf("load the TLS files: %w", err)
		}
		transport.TLSClientConfig, err = consulapi.SetupTLSConfig(&consulapi.TLSConfig{
			Address: c.TLSServerName, CAFile: c.CAFile, CAPath: c.CAPath,
			CertFile: c.CertFile, KeyFile: c.KeyFile, InsecureSkipVerify: c.Insecure,
		})
		if err != nil {
			return nil, fmt.Errorf("load the TLS files: %w", err)
		}
	}
	if l.transport != nil {
		l.transport.CloseIdleConnections()
	}
	l.transport, l.builtFrom = transport, stamp
	return transport, nil
}

// tlsStamp leaves unreadable files for api.SetupTLSConfig to report.
func (l *link) tlsStamp() string {
	if l.base.Scheme != "https" {
		return ""
	}
	files := []string{l.config.CAFile, l.config.CertFile, l.config.KeyFile}
	entries, _ := os.ReadDir(l.config.CAPath)
	for _, entry := range entries {
		files = append(files, filepath.Join(l.config.CAPath, entry.Name()))
	}
	return textfile.Stamp(files...)
}

// get reads one of Consul's endpoints, for which a refused token needs the given permission.
func get[Answer any](ctx context.Context, l *link, path, needs string, options consulapi.QueryOptions) (answer Answer, err error) {
	client, err := l.client()
	if err != nil {
		return answer, err
	}
	_, err = client.Raw().Query(path, &answer, options.WithContext(ctx))
	return answer, l.explain(err, needs)
}

var errRefused = errors.New("refused by Consul's ACLs")

// explain turns an error of the API client into one with a cause and a cure.
func (l *link) explain(err error, needs string) error {
	if err == nil {
		return nil
	}
	if status, ok := errors.AsType[consulapi.StatusError](err); ok {
		says := func(phrases ...string) bool {
			return slices.ContainsFunc(phrases, func(p string) bool { return strings.Contains(status.Body, p) })
		}
		refused := status.Code == http.StatusForbidden || says("Permission denied", "ACL not found")
		switch {
		case refused && l.config.Cluster != "":
			return fmt.Errorf("%w: drainhold has no token for the cluster %q; give that agent's default token %s", errRefused, l.config.Cluster, needs)
		case refused && l.config.Token == "" && l.config.TokenFile == "":
			return fmt.Errorf("%w: no token is set; give one with %s", errRefused, needs)
		case says("ACL not found"):
			return fmt.Errorf("%w: the token is unknown, revoked or expired, or the agent has no server to ask about it; give a valid one", errRefused)
		case refused:
			return lacks(needs)
		case says("HTTP request to an HTTPS server"):
			return api.Problemf("the Consul agent at %s speaks TLS", l.where()).WithCure("use an https:// address")
		}
	}
	if request, ok := errors.AsType[*url.Error](err); ok {
		err = request.Err
	}
	return fmt.Errorf("ask Consul at %s: %w", l.where(), err)
}

func cannotClear(refusal error) error {
	p := api.Problemf("%w: %w", ErrCannotClear, refusal)
	p.Code = api.ConsulCannotClear
	return p
}

func lacks(permission string) error {
	return fmt.Errorf("%w: the token needs %s", errRefused, permission)
}

func (l *link) where() string { return cmp.Or(l.socket, l.base.Host) }
