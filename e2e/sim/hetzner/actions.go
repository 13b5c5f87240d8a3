package hetzner

import (
	"net/http"
	"strconv"
	"time"
)

type action struct {
	id       int64
	command  string
	kind     string
	resource int64
	done     bool
	failure  *apiError
}

func (a *action) render() object {
	rendered := object{
		"id": a.id, "command": a.command, "status": "running", "progress": 0, "started": created, "finished": nil, "error": a.failure,
		"resources": []object{{"id": a.resource, "type": a.kind}},
	}
	if a.done {
		rendered["status"], rendered["progress"], rendered["finished"] = "success", 100, created
	}
	if a.failure != nil {
		rendered["status"] = "error"
	}
	return rendered
}

// change checks a write against the present state, and returns its effect.
type change func() (effect func(), failure *apiError)

// begin starts an action. The change is checked now, and again when it takes effect at the action's end.
func (c *Cloud) begin(kind string, resource int64, command string, check change) (object, *apiError) {
	running := 0
	for _, other := range c.actions {
		if !other.done && other.kind == kind && other.resource == resource {
			running++
		}
	}
	if c.opts.Locks && running > 0 && kind == "network" {
		return nil, &apiError{http.StatusConflict, "conflict", "the network is being changed"}
	} else if c.opts.Locks && running > 0 {
		return nil, &apiError{http.StatusLocked, "locked", "an action is running on the resource"}
	}
	c.mostAtOnce = max(c.mostAtOnce, running+1)
	if _, failure := check(); failure != nil {
		return nil, failure
	}
	a := &action{id: c.newID(), command: command, kind: kind, resource: resource}
	c.actions[a.id] = a
	time.AfterFunc(c.opts.ActionTime, func() {
		c.mu.Lock()
		defer c.mu.Unlock()
		var effect func()
		if a.done = true; c.failing[command] > 0 {
			c.failing[command]--
			a.failure = refuse("action_failed", "the action failed")
		} else if effect, a.failure = check(); a.failure == nil {
			effect()
			if c.afterWrite != nil {
				c.afterWrite()
			}
		}
	})
	return object{"action": a.render()}, nil
}

func (c *Cloud) listActions(_ *project, r *http.Request) (object, *apiError) {
	ids := r.URL.Query()["id"]
	if len(ids) == 0 {
		return nil, &apiError{http.StatusGone, "deprecated_api_endpoint", "listing actions needs IDs"}
	}
	var found []*action
	for _, text := range ids {
		if id, _ := strconv.ParseInt(text, 10, 64); c.actions[id] != nil {
			found = append(found, c.actions[id])
		}
	}
	return list(r, "actions", renderAll(found))
}
