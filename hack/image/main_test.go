package main

import (
	"archive/tar"
	"crypto/x509"
	"io"
	"log"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/google/go-containerregistry/pkg/name"
	"github.com/google/go-containerregistry/pkg/registry"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/layout"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/remote"
	"github.com/google/go-containerregistry/pkg/v1/validate"

	"github.com/causeway-ccm/causeway/e2e/rig"
)

func TestThePushedImageAndTheTarballAreTheSameAndComplete(t *testing.T) {
	dir := t.TempDir()
	t.Setenv("DOCKER_CONFIG", dir)
	var programs []string
	for _, arch := range []string{"amd64", "arm64"} {
		rig.Must(t, os.WriteFile(filepath.Join(dir, arch), []byte("program for "+arch), 0o600))
		programs = append(programs, arch+"="+filepath.Join(dir, arch))
	}
	server := httptest.NewServer(registry.New(registry.Logger(log.New(io.Discard, "", 0))))
	defer server.Close()
	repository := strings.TrimPrefix(server.URL, "http://") + "/team/ccm"
	rig.Must(t, run("v1.2.3", repository, "", programs))
	tag, err := name.NewTag(repository + ":v1.2.3")
	rig.Must(t, err)
	pushed, err := remote.Index(tag)
	rig.Must(t, err)
	rig.Must(t, validate.Index(pushed))

	for _, arch := range []string{"amd64", "arm64"} {
		image, err := remote.Image(tag, remote.WithPlatform(v1.Platform{OS: "linux", Architecture: arch}))
		rig.Must(t, err)
		config, err := image.ConfigFile()
		rig.Must(t, err)
		files := map[string]string{}
		archive := tar.NewReader(mutate.Extract(image))
		for header, err := archive.Next(); err == nil; header, err = archive.Next() {
			content, _ := io.ReadAll(archive)
			files[header.Name] = header.Linkname + string(content)
		}
		rig.Equal(t, arch, []any{config.Architecture, config.Config.User, config.Config.Entrypoint, files["bin/ccm"], files["bin/hcloud-cloud-controller-manager"]},
			[]any{arch, "65532:65532", []string{"/bin/ccm"}, "program for " + arch, "ccm"})
		if roots := files["etc/ssl/certs/ca-certificates.crt"]; !x509.NewCertPool().AppendCertsFromPEM([]byte(roots)) || strings.Count(roots, "BEGIN") < 50 {
			t.Errorf("%s has %d CA roots", arch, strings.Count(roots, "BEGIN"))
		}
	}

	rig.Must(t, run("v1.2.3", "", filepath.Join(dir, "image.tar"), programs))
	rig.Must(t, exec.Command("tar", "-C", dir, "-xf", filepath.Join(dir, "image.tar")).Run())
	saved, err := layout.ImageIndexFromPath(dir)
	rig.Must(t, err)
	manifest, err := saved.IndexManifest()
	rig.Must(t, err)
	digest, err := pushed.Digest()
	rig.Must(t, err)
	rig.Equal(t, "the tarball's image", []string{manifest.Manifests[0].Digest.String(), manifest.Manifests[1].Annotations["io.containerd.image.name"]},
		[]string{digest.String(), "localhost/causeway/ccm:dev"})
}
