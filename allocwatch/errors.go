package allocwatch

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io/fs"
	"net/http"
	"net/url"
	"strings"
	"syscall"

	"github.com/hashicorp/nomad/api"

	"github.com/drainhold/drainhold/drain"
	"github.com/drainhold/drainhold/internal/port"
)

var (
	// ErrNoAgent is matched when nothing listens at the address.
	ErrNoAgent = port.ErrNoAgent
	// ErrWrongAgent is matched when the agent is not a client on this host.
	ErrWrongAgent = port.ErrWrongAgent
	// ErrNoNode is matched when the servers do not know the node.
	ErrNoNode = port.ErrNoNode
	// ErrSetup is matched when a setting is wrong, so that a retry is useless.
	ErrSetup = port.ErrSetup
	// ErrUnsupported is matched when this version of Nomad lacks a feature.
	ErrUnsupported = port.ErrUnsupported

	errNoAnswer = errors.New("an empty reply came from Nomad, as it does while its agent exits")
)

// explained is an error with its cause and cure in one sentence.
type explained struct {
	text   string
	causes []error
}

func (e explained) Error() string   { return e.text }
func (e explained) Unwrap() []error { return e.causes }

func explainf(cause error, format string, args ...any) error {
	return explained{fmt.Sprintf(format, args...), []error{cause}}
}

// longestBody bounds what is quoted of a reply, which may be a whole web page.
const longestBody = 200

func (c *Client) explain(err error, n need, token string) error {
	if err == nil || errors.Is(err, errNoAnswer) {
		return err
	}
	address := c.config.Address
	if parsed, parseErr := url.Parse(address); parseErr == nil {
		address = parsed.Redacted()
	}
	if response, ok := errors.AsType[api.UnexpectedResponseError](err); ok {
		return explainResponse(response, address, n, token)
	}
	if wrapped, ok := errors.AsType[*url.Error](err); ok {
		err = wrapped.Err
	} else if !errors.Is(err, context.DeadlineExceeded) && !errors.Is(err, context.Canceled) {
		return explainf(err, "the reply from %s is broken or not Nomad's (%v); check NOMAD_ADDR", address, err)
	}
	_, untrusted := errors.AsType[*tls.CertificateVerificationError](err)
	switch {
	case errors.Is(err, syscall.ECONNREFUSED), errors.Is(err, fs.ErrNotExist):
		return explainf(ErrNoAgent, "nothing is listening at %s; start Nomad, or point NOMAD_ADDR at this host's client", address)
	case errors.Is(err, context.DeadlineExceeded):
		return explainf(err, "Nomad at %s did not answer in time; check that its agent runs and can reach the servers", address)
	case errors.Is(err, http.ErrSchemeMismatch):
		return explainf(ErrSetup, "Nomad at %s does not use TLS; use http:// in NOMAD_ADDR", address)
	case untrusted:
		return explainf(ErrSetup, "the certificate of Nomad at %s is not trusted (%v); set NOMAD_CACERT, and NOMAD_TLS_SERVER_NAME if the name differs", address, err)
	case strings.Contains(err.Error(), "remote error: tls:"):
		return explainf(ErrSetup, "Nomad at %s refused the TLS connection (%v); set NOMAD_CLIENT_CERT and NOMAD_CLIENT_KEY to a valid certificate", address, err)
	}
	return explainf(err, "cannot reach Nomad at %s (%v); check NOMAD_ADDR and that the agent runs", address, err)
}

func explainResponse(response api.UnexpectedResponseError, address string, n need, token string) error {
	body := response.Body()
	lower := strings.ToLower(body)
	refused := func(format string, args ...any) error {
		return explained{fmt.Sprintf(format, args...), []error{drain.ErrRefused, response}}
	}
	switch {
	case strings.Contains(lower, "acl token not found"), strings.Contains(lower, "acl token expired"), strings.Contains(lower, "acl token is invalid"):
		return refused("Nomad refused the token: it is unknown, revoked or expired; set a valid one in NOMAD_TOKEN or nomad.token_file")
	case response.StatusCode() == http.StatusForbidden, strings.HasSuffix(lower, "permission denied") && !strings.Contains(lower, "/"):
		if token == "" {
			return refused("Nomad's ACLs are on and no token is set; set NOMAD_TOKEN or nomad.token_file to a token with %s", n.capability)
		}
		return refused("Nomad refused the token: it may not %s; check that it is valid, and grant it %s", n.what, n.capability)
	case strings.Contains(lower, "http request to an https server"):
		return explainf(ErrSetup, "Nomad at %s uses TLS; use https:// in NOMAD_ADDR", address)
	}
	if len(body) > longestBody {
		body = strings.ToValidUTF8(body[:longestBody], "") + "..."
	}
	return explainf(response, "Nomad at %s answered %d when asked to %s: %s", address, response.StatusCode(), n.what, body)
}
