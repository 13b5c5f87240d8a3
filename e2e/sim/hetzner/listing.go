package hetzner

import (
	"cmp"
	"maps"
	"net/http"
	"slices"
	"strconv"

	"k8s.io/apimachinery/pkg/labels"
)

const created = "2026-01-01T00:00:00Z"

func sortedByID[T any](items map[int64]T) []T {
	sorted := make([]T, 0, len(items))
	for _, id := range slices.Sorted(maps.Keys(items)) {
		sorted = append(sorted, items[id])
	}
	return sorted
}

// list filters and pages like every listing of the API.
func list(r *http.Request, key string, all []object) (object, *apiError) {
	query := r.URL.Query()
	selector, err := labels.Parse(query.Get("label_selector"))
	if err != nil {
		return nil, refuse("invalid_input", "invalid label_selector: %v", err)
	}
	matching := []object{}
	for _, item := range all {
		itemLabels, _ := item["labels"].(map[string]string)
		status, _ := item["status"].(string)
		if selector.Matches(labels.Set(itemLabels)) && (!query.Has("name") || item["name"] == query.Get("name")) &&
			(!query.Has("status") || slices.Contains(query["status"], status)) {
			matching = append(matching, item)
		}
	}
	page, _ := strconv.Atoi(query.Get("page"))
	size, _ := strconv.Atoi(query.Get("per_page"))
	page, size = max(1, page), min(50, cmp.Or(size, 25))
	last := max(1, (len(matching)+size-1)/size)
	pagination := object{"page": page, "per_page": size, "last_page": last, "total_entries": len(matching), "previous_page": nil, "next_page": nil}
	if page > 1 {
		pagination["previous_page"] = page - 1
	}
	if page < last {
		pagination["next_page"] = page + 1
	}
	return object{key: matching[min(len(matching), (page-1)*size):min(len(matching), page*size)], "meta": object{"pagination": pagination}}, nil
}

func renderAll[T interface{ render() object }](items []T) []object {
	rendered := make([]object, len(items))
	for i, item := range items {
		rendered[i] = item.render()
	}
	return rendered
}

type location string

var locations = []location{"fsn1", "nbg1", "hel1"}

const networkZone = "eu-central"

func (l location) render() object {
	return object{
		"id": slices.Index(locations, l) + 2, "name": string(l), "description": string(l), "city": "", "country": "DE",
		"latitude": 0, "longitude": 0, "network_zone": networkZone,
	}
}

func listLocations(_ *project, r *http.Request) (object, *apiError) {
	return list(r, "locations", renderAll(locations))
}
