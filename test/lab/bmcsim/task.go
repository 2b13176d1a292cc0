package bmcsim

import (
	"net/http"
	"strconv"
)

// task is work that ends after some polls, so that tests need no clock.
type task struct {
	id    string
	polls int
	// finish does the work, and returns a message if that fails.
	finish  func() Object
	problem Object
}

func (t *task) path() string    { return root + "/TaskService/Tasks/" + t.id }
func (t *task) monitor() string { return root + "/TaskService/TaskMonitors/" + t.id }

func (t *task) view() Object {
	state, status, messages := "Completed", "OK", []Object{}
	if t.polls > 0 {
		state = "Running"
	} else if t.problem != nil {
		state, status, messages = "Exception", "Critical", []Object{t.problem}
	}
	return Object{
		"@odata.id": t.path(), "@odata.type": "#Task.v1_5_1.Task", "Id": t.id, "Name": "Insert media",
		"TaskState": state, "TaskStatus": status, "Messages": messages, "TaskMonitor": t.monitor(),
	}
}

func (t *task) accepted() reply {
	r := answer(http.StatusAccepted, t.view())
	r.header.Set("Location", t.monitor())
	return r
}

func (b *BMC) startTask(polls int, finish func() Object) reply {
	t := &task{id: strconv.Itoa(len(b.tasks) + 1), polls: polls, finish: finish}
	b.tasks = append(b.tasks, t)
	return t.accepted()
}

// pollTask answers for a task or its monitor, if path is one. At the end the
// monitor gives the answer that the request itself would have had.
func (b *BMC) pollTask(path string) (reply, bool) {
	for _, t := range b.tasks {
		if path != t.path() && path != t.monitor() {
			continue
		}
		if strikes(&b.faults.EarlyTask404) {
			return notFound(path), true
		}
		if strikes(&t.polls) && t.polls == 0 {
			t.problem = t.finish()
		}
		switch {
		case path == t.path():
			return answer(http.StatusOK, t.view()), true
		case t.polls > 0:
			return t.accepted(), true
		case t.problem != nil:
			return failure(http.StatusBadRequest, t.problem), true
		}
		return done, true
	}
	return reply{}, false
}
