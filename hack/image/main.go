// Command image packs built programs into a multi-platform image, without a Docker daemon.
package main

import (
	"archive/tar"
	"errors"
	"flag"
	"fmt"
	"os"
	"strings"

	"github.com/google/go-containerregistry/pkg/authn"
	"github.com/google/go-containerregistry/pkg/name"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/layout"
	"github.com/google/go-containerregistry/pkg/v1/remote"
)

// localName is what the chart asks for by default. No registry answers to it, so nobody else's image can be pulled in its place.
const localName = "localhost/causeway/ccm"

func main() {
	version := flag.String("version", "dev", "the version, and the tag unless -push has one")
	push := flag.String("push", "", "the repository to push to; without it a tarball is written")
	tarball := flag.String("tarball", "image.tar", "where to write the tarball")
	flag.Parse()
	if err := run(*version, *push, *tarball, flag.Args()); err != nil {
		fmt.Fprintln(os.Stderr, "image:", err)
		os.Exit(1)
	}
}

// run takes each program as ARCH=PATH.
func run(version, push, tarball string, programs []string) error {
	paths := map[string]string{}
	for _, program := range programs {
		arch, path, _ := strings.Cut(program, "=")
		paths[arch] = path
	}
	index, err := buildIndex(version, paths)
	if err != nil {
		return err
	}
	if push == "" {
		fmt.Printf("Writing %s:%s and :dev to %s\n", localName, version, tarball)
		return writeTarball(tarball, index, version, "dev")
	}
	tag, err := name.NewTag(push, name.WithDefaultTag(version))
	if err != nil {
		return err
	}
	fmt.Println("Pushing", tag.Name())
	return remote.WriteIndex(tag, index, remote.WithAuthFromKeychain(authn.DefaultKeychain))
}

// writeTarball writes an OCI layout, which containerd, Podman and Docker import.
func writeTarball(path string, index v1.ImageIndex, tags ...string) error {
	dir, err := os.MkdirTemp("", "causeway-image-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	written, err := layout.Write(dir, empty.Index)
	if err != nil {
		return err
	}
	for _, tag := range tags {
		names := map[string]string{"io.containerd.image.name": localName + ":" + tag, "org.opencontainers.image.ref.name": tag}
		if err := written.AppendIndex(index, layout.WithAnnotations(names)); err != nil {
			return err
		}
	}
	file, err := os.Create(path)
	if err != nil {
		return err
	}
	archive := tar.NewWriter(file)
	return errors.Join(archive.AddFS(os.DirFS(dir)), archive.Close(), file.Close())
}
