package openstack_test

import (
	"bytes"
	"crypto/tls"
	"encoding/json"
	"encoding/pem"
	"errors"
	"io"
	"io/fs"
	"net/http"
	"net/http/httptest"
	"os"
	"strings"
	"testing"

	"k8s.io/client-go/util/cert"

	"github.com/causeway-ccm/causeway/e2e/rig"
	"github.com/causeway-ccm/causeway/e2e/sim"
	simulator "github.com/causeway-ccm/causeway/e2e/sim/openstack"
	"github.com/causeway-ccm/causeway/e2e/stack"
	"github.com/causeway-ccm/causeway/pkg/cloudapi"
	"github.com/causeway-ccm/causeway/pkg/providers"
	"github.com/causeway-ccm/causeway/pkg/providers/providertest"
)

type files = map[string]string

// fromFiles builds the provider on these files alone. In them, URL stands for Keystone's.
func fromFiles(url string, content files, env map[string]string) (*providers.Provider, error) {
	settings := providertest.Access{Env: env}.Settings()
	if _, ok := content["cloud.conf"]; ok {
		settings.ConfigFile = "cloud.conf"
	}
	settings.UserAgent = []string{"extra/1"}
	settings.ReadFile = func(path string) ([]byte, error) {
		if text, ok := content[path]; ok {
			return []byte(strings.ReplaceAll(text, "URL\n", url+"/identity/v3\n")), nil
		}
		return nil, fs.ErrNotExist
	}
	return providers.New("openstack", settings)
}

func TestEachWayToLogIn(t *testing.T) {
	const global = "[Global]\nauth-url=URL\nregion=RegionOne\n"
	const password = `{"identity":{"methods":["password"],"password":{"user":{"domain":{"name":"Default"},"name":"demo","password":"secret"}}},"scope":{"project":{"domain":{"name":"Default"},"name":"p"}}}`
	const cloudsYAML = "clouds:\n  one:\n    region_name: RegionOne\n    auth:\n      auth_url: URL\n      username: demo\n      password: secret\n      project_name: p\n      domain_name: Default\n"
	for name, c := range map[string]struct {
		files files
		env   map[string]string
		want  string
	}{
		"password":                  {files{"cloud.conf": global + "username=demo\npassword=secret\ntenant-name=p\ndomain-name=Default"}, nil, password},
		"as a Windows editor saves": {files{"cloud.conf": "\ufeff[global]\r\n\r\n Auth-URL = URL\nREGION=RegionOne\r\nusername = demo \r\npassword=\"secret\" ; old\r\ntenant-name=p\r\ndomain-name=Default\r\nos-endpoint-type=publicURL\r\n"}, nil, password},
		"two domains": {
			files{"cloud.conf": global + "username=demo\npassword=secret\ntenant-name=p\nuser-domain-id=u\ntenant-domain-name=t\ndomain-id=unused"}, nil,
			`{"identity":{"methods":["password"],"password":{"user":{"domain":{"id":"u"},"name":"demo","password":"secret"}}},"scope":{"project":{"domain":{"name":"t"},"name":"p"}}}`,
		},
		"application credential": {
			files{"cloud.conf": global + "application-credential-id=ac\napplication-credential-secret=secret\ntenant-id=unused"}, nil,
			`{"identity":{"application_credential":{"id":"ac","secret":"secret"},"methods":["application_credential"]}}`,
		},
		"trust": {
			files{"cloud.conf": global + "trust-id=t\ntrustee-id=u\ntrustee-password=secret\ntenant-id=unused"}, nil,
			`{"identity":{"methods":["password"],"password":{"user":{"id":"u","password":"secret"}}},"scope":{"OS-TRUST:trust":{"id":"t"}}}`,
		},
		"token": {
			files{"cloud.conf": global + "token=tok\ntenant-id=p\nusername=unused"}, nil, `{"identity":{"methods":["token"],"token":{"id":"tok"}},"scope":{"project":{"id":"p"}}}`,
		},
		"clouds.yaml alone":       {files{"/etc/openstack/clouds.yaml": cloudsYAML}, nil, password},
		"clouds.yaml fills a gap": {files{"cloud.conf": "[Global]\nuse-clouds\nclouds-file=/c/my.yaml\npassword=secret", "/c/my.yaml": strings.Replace(cloudsYAML, "secret", "stale", 1)}, nil, password},
		"a named entry wins":      {files{"cloud.conf": "[Global]\nuse-clouds\ncloud=one\npassword=stale", "clouds.yaml": cloudsYAML + "  two: {}\n"}, nil, password},
		"secure.yaml and a profile": {
			files{
				"/c/clouds.yaml":        "\ufeffclouds:\r\n  two: {}\r\n  one: {profile: vendor, auth: {username: demo, project_name: p}}\r\n",
				"/c/secure.yaml":        "clouds: {one: {auth: {password: secret}}}",
				"/c/clouds-public.yaml": "public-clouds:\n  vendor:\n    region_name: RegionOne\n    auth:\n      domain_name: Default\n      auth_url: URL\n",
			},
			map[string]string{"OS_CLIENT_CONFIG_FILE": "/c/clouds.yaml", "OS_CLOUD": "one", "OS_PASSWORD": "ignored"}, password,
		},
	} {
		t.Run(name, func(t *testing.T) {
			cloud := simulator.Start(t, simulator.Options{})
			logins := make(chan string, 1)
			keystone := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
				body, _ := io.ReadAll(r.Body)
				var request struct{ Auth json.RawMessage }
				_ = json.Unmarshal(body, &request)
				logins <- string(request.Auth)
				if agent := r.UserAgent(); !strings.HasPrefix(agent, "extra/1 causeway/") || !strings.Contains(agent, " gophercloud/") {
					t.Errorf("the User-Agent is %q", agent)
				}
				r.Body = io.NopCloser(bytes.NewReader(body))
				cloud.ServeHTTP(w, r)
			}))
			defer keystone.Close()
			provider, err := fromFiles(keystone.URL, c.files, c.env)
			rig.Must(t, err)
			if err := provider.Check(t.Context()); err != nil && name != "token" {
				t.Error(err)
			}
			rig.Equal(t, "login", <-logins, c.want)
		})
	}
}

const login = "[Global]\nauth-url=URL\nregion=RegionOne\nuser-id=u\npassword=secret\ntenant-id=p\n"

func TestUnknownNamesWarnWithTheNearMatch(t *testing.T) {
	provider, err := fromFiles("http://127.0.0.1:1", files{"cloud.conf": login + "project-name=p\n[Router]\nrouter-id=r\n[BlockStorage]\nbs-version=v3\n[LoadBalancer]\nsubnet=s\nuse-octavia=true\n"}, nil)
	rig.Must(t, err)
	s := &providertest.Subject{T: t}
	s.Warned(provider.Warnings, "SettingIgnored", "[Router]", `Did you mean "Route"?`)
	s.Warned(provider.Warnings, "SettingIgnored", "project-name", `Did you mean "tenant-name"?`)
	s.Warned(provider.Warnings, "SettingIgnored", "subnet", `Did you mean "subnet-id"?`)
	s.Equal("warnings", len(provider.Warnings), 5)
}

func TestBadSettingsStopStartUpWithTheCause(t *testing.T) {
	cloud := simulator.Start(t, simulator.Options{})
	for conf, want := range map[string]string{
		"[Global]\nusername=u":                         "auth-url",
		"[Global]\nauth-url=URL\nusername=u":           "give a password",
		"[Global]\nuse-clouds=true":                    "found no cloud",
		"[Global\n":                                    "cloud.conf",
		login + "os-endpoint-type=private":             "os-endpoint-type",
		login + "os-endpoint-type=internal":            `interface "internal"`,
		login + "region=Nowhere":                       `region "Nowhere"`,
		login + "ca-file=/missing":                     "ca-file",
		login + "password=wrong":                       "are refused",
		login + "[LoadBalancer]\nlb-version=v1":        "lb-version",
		login + "[LoadBalancer]\nmonitor-delay=soon":   "monitor-delay",
		login + "[LoadBalancer]\nnode-selector=a in b": "node-selector",
		login + "[Route]\nrouter-id=none":              "router-id=none",
	} {
		provider, err := fromFiles(cloud.URL, files{"cloud.conf": conf}, nil)
		if err == nil {
			err = provider.Check(t.Context())
		}
		if err == nil || errors.Is(err, cloudapi.ErrUnavailable) || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "secret") {
			t.Errorf("%q gives %v, want a final error that says %q", conf, err, want)
		}
	}
}

func TestCAAndClientCertificate(t *testing.T) {
	clientCert, clientKey, err := cert.GenerateSelfSignedCertKey("client", nil, nil)
	rig.Must(t, err)
	keystone := httptest.NewUnstartedServer(simulator.Start(t, simulator.Options{}))
	keystone.TLS = &tls.Config{ClientAuth: tls.RequireAnyClientCert}
	keystone.StartTLS()
	defer keystone.Close()
	const client = "cert-file=cert\nkey-file=key\n"
	for conf, works := range map[string]bool{client + "ca-file=ca": true, client + "tls-insecure=true": true, client: false, "ca-file=ca": false} {
		provider, err := fromFiles(keystone.URL, files{
			"cloud.conf": login + conf, "cert": string(clientCert), "key": string(clientKey),
			"ca": string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: keystone.Certificate().Raw})),
		}, nil)
		rig.Must(t, err)
		if err := provider.Check(t.Context()); works != (err == nil) {
			t.Errorf("with %q: %v", conf, err)
		}
	}
}

func TestCredentialsAreFollowedWithinOneProject(t *testing.T) {
	t.Parallel()
	project := stack.Simulated(t, simulator.Options{})
	var path string
	s := providertest.NewSubject(t, project, func(access *providertest.Access) { path = access.ConfigFile })
	original, err := os.ReadFile(path)
	s.Must(err)
	save := func(password string) {
		s.Must(os.WriteFile(path, bytes.Replace(original, []byte(simulator.Password), []byte(password), 1), 0o600))
	}
	made := s.Join("a")[0]
	read := func() error { _, err := s.Provider.Instances.Server(t.Context(), made.ID); return err }

	lift := project.Inject(sim.Fault{Status: http.StatusServiceUnavailable})
	if err := s.Provider.Check(t.Context()); !errors.Is(err, cloudapi.ErrUnavailable) {
		t.Errorf("with Keystone down: %v, want ErrUnavailable", err)
	}
	lift()
	rig.Await(t, "the first login", func() bool { return read() == nil })
	project.Sim.ExpireTokens()
	s.Must(read())

	project.Sim.SetSecret("stranger", "other-project")
	for bad, want := range map[string]string{"stranger": "other-project", "revoked": "401", `"`: "cloud.conf"} {
		save(bad)
		said := len(s.ClusterWarnings())
		rig.Await(t, "the refusal of "+bad, func() bool { s.Must(read()); return len(s.ClusterWarnings()) > said })
		s.Warned(s.ClusterWarnings()[said:], "CredentialsRejected", want)
	}

	project.Sim.SetSecret("next", simulator.Project)
	project.Sim.SetSecret(simulator.Password, "")
	project.Sim.ExpireTokens()
	save("next")
	rig.Await(t, "the new password to be used", func() bool { return read() == nil })
	project.Sim.SetSecret(simulator.Password, simulator.Project)
}
