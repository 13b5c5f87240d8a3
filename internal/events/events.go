// Package events tells users what they have to act on, without repeating it on every pass.
package events

import (
	"time"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/cache"
	"k8s.io/client-go/tools/record"

	"github.com/causeway-ccm/causeway/pkg/cloudapi"
)

// repeatAfter is half the API server's default lifetime of an event, so a
// lasting problem always has one to show.
const repeatAfter = 30 * time.Minute

// Recorder writes events. A nil Recorder drops them, for the read-only commands.
type Recorder struct {
	sink record.EventRecorder
	said *cache.Expiring
}

// New returns a Recorder that writes to sink.
func New(sink record.EventRecorder) *Recorder {
	return &Recorder{sink: sink, said: cache.NewExpiring()}
}

// Warn records the warning, unless it was recorded on this object lately.
func (r *Recorder) Warn(about v1.ObjectReference, warning *cloudapi.Warning) {
	if r == nil {
		return
	}
	type statement struct {
		about   v1.ObjectReference
		warning cloudapi.Warning
	}
	key := statement{about, *warning}
	if _, said := r.said.Get(key); said {
		return
	}
	r.said.Set(key, nil, repeatAfter)
	r.sink.Event(&about, v1.EventTypeWarning, warning.Reason, warning.Message)
}

// Note records a Normal event.
func (r *Recorder) Note(about v1.ObjectReference, reason, message string) {
	if r != nil {
		r.sink.Event(&about, v1.EventTypeNormal, reason, message)
	}
}

// Node refers to a Node.
func Node(name string, uid types.UID) v1.ObjectReference {
	return v1.ObjectReference{APIVersion: "v1", Kind: "Node", Name: name, UID: uid}
}

// Service refers to a Service.
func Service(service *v1.Service) v1.ObjectReference {
	return v1.ObjectReference{APIVersion: "v1", Kind: "Service", Namespace: service.Namespace, Name: service.Name, UID: service.UID}
}

// Cluster is where the events go that concern no single Node or Service.
func Cluster() v1.ObjectReference {
	return v1.ObjectReference{APIVersion: "v1", Kind: "Namespace", Name: metav1.NamespaceSystem}
}
