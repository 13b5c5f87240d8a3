package stack

import (
	"bytes"
	"fmt"
	"io"
	"net/http"
	"net/http/httputil"
	"net/url"
	"strings"
)

// proxy passes a controller's calls on to a real cloud, so that they can be counted.
// It rewrites the services' addresses in each reply, the catalog included, to its own.
type proxy struct {
	http.Handler
	origins []*url.URL
}

func newProxy(transport http.RoundTripper, endpoints ...string) *proxy {
	mux := http.NewServeMux()
	p := &proxy{Handler: mux}
	for i, endpoint := range endpoints {
		parsed, _ := url.Parse(endpoint) // The SDK has used it already.
		origin := &url.URL{Scheme: parsed.Scheme, Host: parsed.Host}
		p.origins = append(p.origins, origin)
		mux.Handle(prefix(i)+"/", http.StripPrefix(prefix(i), &httputil.ReverseProxy{
			Transport: transport,
			Rewrite: func(r *httputil.ProxyRequest) {
				r.SetURL(origin)
				r.Out.Header.Del("Accept-Encoding")
				r.Out.Header.Set("X-Test-Front", "http://"+r.In.Host)
			},
			ModifyResponse: func(response *http.Response) error {
				body, err := io.ReadAll(response.Body)
				response.Body.Close()
				response.Header.Del("Content-Length")
				response.Body = io.NopCloser(bytes.NewBufferString(p.rewrite(response.Request.Header.Get("X-Test-Front"), string(body))))
				return err
			},
		}))
	}
	return p
}

// prefix has no digit, which the SDK would take for an API version.
func prefix(origin int) string { return fmt.Sprintf("/origin-%c", 'a'+origin) }

func (p *proxy) rewrite(front, text string) string {
	var pairs []string
	for i, origin := range p.origins {
		pairs = append(pairs, origin.String(), front+prefix(i))
	}
	return strings.NewReplacer(pairs...).Replace(text)
}
