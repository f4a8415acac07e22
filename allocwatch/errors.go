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

	nomad "github.com/hashicorp/nomad/api"

	"github.com/drainhold/drainhold/drain"
	"github.com/drainhold/drainhold/internal/api"
	"github.com/drainhold/drainhold/internal/capped"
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

// explainf words a cause that matches err, without quoting it.
func explainf(err error, format string, args ...any) api.Problem {
	return api.Problem{Cause: fmt.Sprintf(format, args...), Err: err}
}

func nothingListens(address string) error {
	return explainf(ErrNoAgent, "nothing is listening at %s", address).WithCure("start Nomad, or point NOMAD_ADDR at this host's client")
}

// longestBody bounds what is quoted of a reply, which may be a whole web page.
const longestBody = 200

func (c *Client) explain(err error, n need, token string) error {
	if err == nil || errors.Is(err, errNoAnswer) {
		return err
	}
	address := c.Address()
	if parsed, parseErr := url.Parse(address); parseErr == nil {
		address = parsed.Redacted()
	}
	if response, ok := errors.AsType[nomad.UnexpectedResponseError](err); ok {
		return explainResponse(response, address, n, token)
	}
	if errors.Is(err, capped.ErrTooLarge) {
		return explainf(err, "Nomad at %s was asked to %s, and %v", address, n.what, err).WithCure("check that it is Nomad that answers there")
	}
	if wrapped, ok := errors.AsType[*url.Error](err); ok {
		err = wrapped.Err
	} else if !errors.Is(err, context.DeadlineExceeded) && !errors.Is(err, context.Canceled) {
		return explainf(err, "the reply from %s is broken or not Nomad's (%v)", address, err).WithCure("check NOMAD_ADDR")
	}
	_, untrusted := errors.AsType[*tls.CertificateVerificationError](err)
	switch {
	case errors.Is(err, syscall.ECONNREFUSED), errors.Is(err, fs.ErrNotExist):
		return nothingListens(address)
	case errors.Is(err, context.DeadlineExceeded):
		return explainf(err, "Nomad at %s did not answer in time", address).WithCure("check that its agent runs and can reach the servers")
	case errors.Is(err, http.ErrSchemeMismatch):
		return explainf(ErrSetup, "Nomad at %s does not use TLS", address).WithCure("use http:// in NOMAD_ADDR")
	case untrusted:
		return explainf(ErrSetup, "the certificate of Nomad at %s is not trusted (%v)", address, err).WithCure("set NOMAD_CACERT, and NOMAD_TLS_SERVER_NAME if the name differs")
	case strings.Contains(err.Error(), "remote error: tls:"):
		return explainf(ErrSetup, "Nomad at %s refused the TLS connection (%v)", address, err).WithCure("set NOMAD_CLIENT_CERT and NOMAD_CLIENT_KEY to a valid certificate")
	}
	return explainf(err, "cannot reach Nomad at %s (%v)", address, err).WithCure("check NOMAD_ADDR and that the agent runs")
}

func explainResponse(response nomad.UnexpectedResponseError, address string, n need, token string) error {
	body := response.Body()
	lower := strings.ToLower(body)
	refused := errors.Join(drain.ErrRefused, response)
	switch {
	case strings.Contains(lower, "acl token not found"), strings.Contains(lower, "acl token expired"), strings.Contains(lower, "acl token is invalid"):
		return explainf(refused, "Nomad refused the token: it is unknown, revoked or expired").WithCure("set a valid one in NOMAD_TOKEN or nomad.token_file")
	case response.StatusCode() == http.StatusForbidden, strings.HasSuffix(lower, "permission denied") && !strings.Contains(lower, "/"):
		if token == "" {
			return explainf(refused, "Nomad's ACLs are on and no token is set").WithCure("set NOMAD_TOKEN or nomad.token_file to a token with " + n.capability)
		}
		return explainf(refused, "Nomad refused the token: it may not %s", n.what).WithCure("check that it is valid, and grant it " + n.capability)
	case strings.Contains(lower, "http request to an https server"):
		return explainf(ErrSetup, "Nomad at %s uses TLS", address).WithCure("use https:// in NOMAD_ADDR")
	}
	if len(body) > longestBody {
		body = strings.ToValidUTF8(body[:longestBody], "") + "..."
	}
	return explainf(response, "Nomad at %s answered %d when asked to %s: %s", address, response.StatusCode(), n.what, body)
}
