// librds._native: the C calls for Python. _native.pyi says what each function does, and the
// package's other modules do the waiting and retrying.
//
// Every call into the library runs without the GIL, because any of them may wait for the library's
// lock. This file is C because Python can end a daemon thread where it takes the GIL back, and no
// destructor may run then. The GIL guards the static variables.
#define PY_SSIZE_T_CLEAN
#define Py_LIMITED_API 0x030B0000
#include <Python.h>
#include <arpa/inet.h>
#include <errno.h>
#include <fcntl.h>
#include <netdb.h>
#include <pthread.h>
#include <rds/testing.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

// Python puts errno back after it has taken the GIL again.
#define WITHOUT_GIL(call)                        \
  __extension__({                                \
    PyThreadState* thread = PyEval_SaveThread(); \
    const long outcome = (call);                 \
    PyEval_RestoreThread(thread);                \
    outcome;                                     \
  })

// Like WITHOUT_GIL, but counts the call, so that no other thread closes the descriptor under it.
#define ON_SOCKET(fd, call)                 \
  __extension__({                           \
    ++calls_under_way[fd];                  \
    const long counted = WITHOUT_GIL(call); \
    --calls_under_way[fd];                  \
    counted;                                \
  })

typedef struct {
  union rds_peer_address name;
  socklen_t length;
} Address;

// A receive buffer, larger than any message that a peer can send. Only used pages take memory.
typedef struct Scratch {
  struct Scratch* next;
  char bytes[2 << 20];
} Scratch;

static unsigned* calls_under_way;  // By descriptor
static int descriptor_limit;
static Scratch* spare_scratch;  // A free list, as long as the most receives that ran at once
static Address last_sender;  // Cached, because most messages come from the same sender as the last.
static PyObject* last_sender_tuple;
static PyObject* messages_module;
static PyObject* message_type;
static newfunc new_tuple;

// ---- Errors ----

static PyObject* raise_os_error(int code, const char* text) {
  PyObject* arguments =
      Py_BuildValue("iN", code, PyUnicode_DecodeUTF8(text, (Py_ssize_t)strlen(text), "replace"));
  if (arguments != NULL) PyErr_SetObject(PyExc_OSError, arguments);
  Py_XDECREF(arguments);
  return NULL;
}

static PyObject* raise_last_error(void) { return raise_os_error(errno, rds_last_error()); }

static PyObject* none_or_error(long result) {
  return result < 0 ? raise_last_error() : Py_NewRef(Py_None);
}

static PyObject* int_or_error(long result) {
  return result < 0 ? raise_last_error() : PyLong_FromLong(result);
}

static bool is_worth_retrying(int code) {
  return code == EAGAIN || code == ENOBUFS || code == ETIMEDOUT || code == EINTR ||
         code == ECANCELED;
}

// ---- Conversions. Argument converters return 0 after raising, as "O&" wants. ----

static int to_descriptor(PyObject* object, int* fd) {
  *fd = (int)PyLong_AsLong(object);
  if (*fd >= 0 && *fd < descriptor_limit) return 1;
  if (PyErr_Occurred() == NULL) raise_os_error(EBADF, "the socket is closed");
  return 0;
}

static int to_port(PyObject* object, uint16_t* port) {
  const long number = PyLong_AsLong(object);
  *port = (uint16_t)number;
  if (*port == number) return 1;
  if (PyErr_Occurred() == NULL) PyErr_Format(PyExc_ValueError, "port %R is not 0 to 65535", object);
  return 0;
}

static bool parse_host(const char* host, Address* address) {
  *address = (Address){.name.ipv6.sin6_family = AF_INET, .length = sizeof(struct sockaddr_in)};
  if (inet_pton(AF_INET, host, &address->name.ipv4.sin_addr) == 1) return true;
  address->name.ipv6.sin6_family = AF_INET6;
  address->length = sizeof(struct sockaddr_in6);
  if (inet_pton(AF_INET6, host, &address->name.ipv6.sin6_addr) == 1) return true;

  // Only this slower call knows scopes, as in "fe80::1%eth0".
  const struct addrinfo hints = {.ai_flags = AI_NUMERICHOST, .ai_family = AF_INET6};
  struct addrinfo* found = NULL;
  if (getaddrinfo(host, NULL, &hints, &found) != 0) return false;
  memcpy(&address->name.ipv6, found->ai_addr, sizeof address->name.ipv6);
  freeaddrinfo(found);
  return true;
}

static int to_address(PyObject* object, Address* address) {
  if (!PyTuple_Check(object) || PyTuple_Size(object) != 2 ||
      !PyUnicode_Check(PyTuple_GetItem(object, 0))) {
    PyErr_Format(PyExc_TypeError, "an address is a tuple such as ('10.0.0.1', 4000), not %R",
                 object);
    return 0;
  }
  PyObject* host = PyTuple_GetItem(object, 0);
  Py_ssize_t size = 0;
  const char* text = PyUnicode_AsUTF8AndSize(host, &size);
  uint16_t port = 0;
  if (text == NULL || !to_port(PyTuple_GetItem(object, 1), &port)) return 0;
  if (strlen(text) != (size_t)size || !parse_host(text, address)) {
    PyErr_Format(PyExc_ValueError,
                 "%R is not a numeric IP address; look names up with socket.getaddrinfo", host);
    return 0;
  }
  address->name.ipv4.sin_port = htons(port);  // Both families keep it in the same place.
  return 1;
}

static PyObject* from_address(const union rds_peer_address* name) {
  char host[NI_MAXHOST];
  const int failure =
      getnameinfo(&name->any, sizeof *name, host, sizeof host, NULL, 0, NI_NUMERICHOST);
  if (failure != 0) return raise_os_error(EINVAL, gai_strerror(failure));
  return Py_BuildValue("Ni", PyUnicode_DecodeFSDefault(host), ntohs(name->ipv4.sin_port));
}

static PyObject* from_sender(const Address* sender) {
  if (sender->length != last_sender.length ||
      memcmp(&sender->name.any, &last_sender.name.any, sender->length) != 0) {
    PyObject* tuple = from_address(&sender->name);
    if (tuple == NULL) return NULL;
    Py_XDECREF(last_sender_tuple);
    last_sender_tuple = tuple;
    last_sender = *sender;
  }
  return Py_NewRef(last_sender_tuple);
}

static PyObject* from_datagram(const char* bytes, Py_ssize_t size, const Address* sender) {
  PyObject* arguments = Py_BuildValue("((y#N))", bytes, size, from_sender(sender));
  if (arguments == NULL) return NULL;
  // This makes the tuple directly, because calling the class would run Python code for each
  // message.
  PyObject* message = new_tuple((PyTypeObject*)message_type, arguments, NULL);
  Py_DECREF(arguments);
  return message;
}

static PyObject* from_notification(const struct cmsghdr* control) {
  if (control != NULL && control->cmsg_type == RDS_CMSG_PEER_EVENT) {
    const struct rds_peer_event* event = (const void*)CMSG_DATA(control);
    return PyObject_CallMethod(messages_module, "make_peer_event", "NI", from_address(&event->peer),
                               event->state);
  }
  if (control != NULL && control->cmsg_type == RDS_CMSG_PORT_EVENT) {
    const struct rds_port_event* event = (const void*)CMSG_DATA(control);
    return PyObject_CallMethod(messages_module, "make_port_event", "NII",
                               from_address(&event->peer), event->state, event->dropped);
  }
  Py_RETURN_NONE;
}

// ---- Messages ----

static PyObject* native_send(PyObject* Py_UNUSED(module), PyObject* arguments) {
  int fd = -1;
  Address to;
  Py_buffer data;
  int waits = 0;
  if (!PyArg_ParseTuple(arguments, "O&O&y*p", to_descriptor, &fd, to_address, &to, &data, &waits)) {
    return NULL;
  }
  const long sent = ON_SOCKET(
      fd, rds_sendto(fd, data.buf, data.len, waits ? 0 : MSG_DONTWAIT, &to.name.any, to.length));
  PyObject* result = sent < 0 && is_worth_retrying(errno) ? PyUnicode_FromString(rds_last_error())
                                                          : none_or_error(sent);
  PyBuffer_Release(&data);
  return result;
}

static PyObject* receive_into(Scratch* scratch, int fd, double seconds) {
  Address sender;
  struct iovec piece = {scratch->bytes, sizeof scratch->bytes};
  _Alignas(struct cmsghdr) char control[CMSG_SPACE(sizeof(struct rds_port_event))];
  struct mmsghdr entry = {{.msg_name = &sender.name,
                           .msg_namelen = sizeof sender.name,
                           .msg_iov = &piece,
                           .msg_iovlen = 1,
                           .msg_control = control,
                           .msg_controllen = sizeof control}};
  const bool waits = seconds > 0;
  struct timespec timeout = {.tv_nsec = waits ? (long)(seconds * 1e9) : 0};
  if (ON_SOCKET(fd, waits ? rds_recvmmsg(fd, &entry, 1, RDS_MSG_TIMED, &timeout)
                          : rds_recvmmsg(fd, &entry, 1, MSG_DONTWAIT, NULL)) < 0) {
    return is_worth_retrying(errno) ? Py_NewRef(Py_None) : raise_last_error();
  }
  const struct msghdr* message = &entry.msg_hdr;
  if (message->msg_namelen == 0) return from_notification(CMSG_FIRSTHDR(message));
  if ((message->msg_flags & MSG_TRUNC) != 0) {
    return raise_os_error(EMSGSIZE, "a message was larger than this package can receive");
  }
  sender.length = message->msg_namelen;
  return from_datagram(scratch->bytes, entry.msg_len, &sender);
}

static PyObject* native_receive(PyObject* Py_UNUSED(module), PyObject* arguments) {
  int fd = -1;
  double seconds = 0;
  if (!PyArg_ParseTuple(arguments, "O&d", to_descriptor, &fd, &seconds)) return NULL;
  Scratch* scratch = spare_scratch;
  if (scratch != NULL) {
    spare_scratch = scratch->next;
  } else {
    scratch = malloc(sizeof *scratch);
    if (scratch == NULL) return PyErr_NoMemory();
  }
  PyObject* result = receive_into(scratch, fd, seconds);
  scratch->next = spare_scratch;
  spare_scratch = scratch;
  return result;
}

static PyObject* native_wait_writable(PyObject* Py_UNUSED(module), PyObject* arguments) {
  struct pollfd entry = {.events = POLLOUT};
  int milliseconds = 0;
  if (!PyArg_ParseTuple(arguments, "O&i", to_descriptor, &entry.fd, &milliseconds)) return NULL;
  const long ready = ON_SOCKET(entry.fd, rds_poll(&entry, 1, milliseconds));
  return none_or_error(ready < 0 && errno == EINTR ? 0 : ready);
}

static PyObject* native_cancel(PyObject* Py_UNUSED(module), PyObject* arguments) {
  int fd = -1;
  Address to;
  if (!PyArg_ParseTuple(arguments, "O&O&", to_descriptor, &fd, to_address, &to)) return NULL;
  return none_or_error(
      ON_SOCKET(fd, rds_setsockopt(fd, SOL_RDS, RDS_CANCEL_SENT_TO, &to.name, to.length)));
}

static PyObject* native_unacknowledged(PyObject* Py_UNUSED(module), PyObject* arguments) {
  int fd = -1;
  Address peer;
  if (!PyArg_ParseTuple(arguments, "O&O&", to_descriptor, &fd, to_address, &peer)) return NULL;
  struct rds_peer_unacked query = {.peer = peer.name};
  socklen_t length = sizeof query;
  const long result = ON_SOCKET(fd, rds_getsockopt(fd, SOL_RDS, RDS_PEER_UNACKED, &query, &length));
  return int_or_error(result < 0 ? result : (long)query.messages);
}

// ---- A socket's life ----

static PyObject* native_open(PyObject* Py_UNUSED(module), PyObject* Py_UNUSED(arguments)) {
  const int fd = (int)WITHOUT_GIL(rds_socket(AF_RDS, SOCK_SEQPACKET | SOCK_CLOEXEC, 0));
  if (fd >= descriptor_limit) {
    unsigned* larger = reallocarray(calls_under_way, fd + 1, sizeof *larger);
    if (larger == NULL) {
      WITHOUT_GIL(rds_close(fd));
      return PyErr_NoMemory();
    }
    calls_under_way = larger;
    while (descriptor_limit <= fd) larger[descriptor_limit++] = 0;
  }
  return int_or_error(fd);
}

static PyObject* native_set_option(PyObject* Py_UNUSED(module), PyObject* arguments) {
  int fd = -1;
  int level = 0;
  int name = 0;
  const char* value = NULL;
  Py_ssize_t size = 0;
  if (!PyArg_ParseTuple(arguments, "O&iiy#", to_descriptor, &fd, &level, &name, &value, &size)) {
    return NULL;
  }
  return none_or_error(WITHOUT_GIL(rds_setsockopt(fd, level, name, value, size)));
}

static PyObject* native_bind(PyObject* Py_UNUSED(module), PyObject* arguments) {
  int fd = -1;
  Address local;
  if (!PyArg_ParseTuple(arguments, "O&O&", to_descriptor, &fd, to_address, &local)) return NULL;
  if (WITHOUT_GIL(rds_bind(fd, &local.name.any, local.length)) < 0) return raise_last_error();
  local.length = sizeof local.name;
  if (WITHOUT_GIL(rds_getsockname(fd, &local.name.any, &local.length)) < 0) {
    return raise_last_error();
  }
  return from_address(&local.name);
}

static PyObject* native_loop_descriptor(PyObject* Py_UNUSED(module), PyObject* socket) {
  int fd = -1;
  if (!to_descriptor(socket, &fd)) return NULL;
  int descriptor = -1;
  socklen_t length = sizeof descriptor;
  const long result =
      WITHOUT_GIL(rds_getsockopt(fd, SOL_RDS, RDS_LOOP_DESCRIPTOR, &descriptor, &length));
  return int_or_error(result < 0 ? result : descriptor);
}

// A forked child has none of the threads that were making calls.
static void forget_calls(void) {
  for (int fd = 0; fd < descriptor_limit; ++fd) calls_under_way[fd] = 0;
}

static int wake_and_pause(int fd) {
  const int any = 1;
  rds_setsockopt(fd, SOL_RDS, RDS_WAKE_RECEIVERS, &any, sizeof any);
  return usleep(1000);
}

// Runs before a close. A call that has let go of the GIL may not have reached the library yet, and
// would find whichever socket gets the number next. Every call is short, and no new one begins. The
// time limit is for daemon threads at exit, which never come back.
static void wait_for_calls(int fd) {
  for (int waited_ms = 0; calls_under_way[fd] > 0 && waited_ms < 2000; ++waited_ms) {
    WITHOUT_GIL(wake_and_pause(fd));
  }
}

static PyObject* native_close(PyObject* Py_UNUSED(module), PyObject* socket) {
  int fd = -1;
  if (!to_descriptor(socket, &fd)) return NULL;
  wait_for_calls(fd);
  return none_or_error(WITHOUT_GIL(rds_close(fd)));
}

// rds_close waits only if it closes the socket's last descriptor. So a duplicate outlives it, and
// the system closes that. The library's thread then notices, and lets the messages linger. These
// are raw system calls, because rds-run replaces libc's wrappers.
static int close_without_waiting(int fd) {
  const long last = syscall(SYS_fcntl, fd, F_DUPFD_CLOEXEC, 3);
  const int result = rds_close(fd);
  if (last >= 0) syscall(SYS_close, last);
  return result;
}

static PyObject* native_close_in_background(PyObject* Py_UNUSED(module), PyObject* socket) {
  int fd = -1;
  if (!to_descriptor(socket, &fd)) return NULL;
  return none_or_error(WITHOUT_GIL(close_without_waiting(fd)));
}

// ---- The library ----

static PyObject* native_version(PyObject* Py_UNUSED(module), PyObject* Py_UNUSED(arguments)) {
  return PyUnicode_FromString(rds_version());
}

static PyObject* native_set_setting(PyObject* Py_UNUSED(module), PyObject* arguments) {
  const char* name = NULL;
  const char* value = NULL;
  if (!PyArg_ParseTuple(arguments, "sz", &name, &value)) return NULL;
  return none_or_error(WITHOUT_GIL(rds_set_setting(name, value)));
}

// ---- Faults ----

static PyObject* inject_between(int (*fault)(const char*, const char*), PyObject* arguments) {
  const char* first = NULL;
  const char* second = NULL;
  if (!PyArg_ParseTuple(arguments, "ss", &first, &second)) return NULL;
  return none_or_error(WITHOUT_GIL(fault(first, second)));
}

static PyObject* inject_at(int (*fault)(const char*), PyObject* arguments) {
  const char* host = NULL;
  if (!PyArg_ParseTuple(arguments, "s", &host)) return NULL;
  return none_or_error(WITHOUT_GIL(fault(host)));
}

static PyObject* native_drop(PyObject* Py_UNUSED(module), PyObject* arguments) {
  return inject_between(rds_test_drop, arguments);
}

static PyObject* native_hold(PyObject* Py_UNUSED(module), PyObject* arguments) {
  return inject_between(rds_test_hold, arguments);
}

static PyObject* native_hold_one_way(PyObject* Py_UNUSED(module), PyObject* arguments) {
  return inject_between(rds_test_hold_one_way, arguments);
}

static PyObject* native_release(PyObject* Py_UNUSED(module), PyObject* arguments) {
  return inject_between(rds_test_release, arguments);
}

static PyObject* native_crash(PyObject* Py_UNUSED(module), PyObject* arguments) {
  return inject_at(rds_test_crash, arguments);
}

static PyObject* native_restart(PyObject* Py_UNUSED(module), PyObject* arguments) {
  return inject_at(rds_test_restart, arguments);
}

static PyObject* native_delay(PyObject* Py_UNUSED(module), PyObject* arguments) {
  const char* from = NULL;
  const char* to = NULL;
  int milliseconds = 0;
  if (!PyArg_ParseTuple(arguments, "ssi", &from, &to, &milliseconds)) return NULL;
  return none_or_error(WITHOUT_GIL(rds_test_delay(from, to, milliseconds)));
}

static PyObject* native_limit_bandwidth(PyObject* Py_UNUSED(module), PyObject* arguments) {
  const char* from = NULL;
  const char* to = NULL;
  long long bytes_per_second = 0;
  if (!PyArg_ParseTuple(arguments, "ssL", &from, &to, &bytes_per_second)) return NULL;
  return none_or_error(WITHOUT_GIL(rds_test_limit_bandwidth(from, to, bytes_per_second)));
}

static PyObject* native_crash_socket(PyObject* Py_UNUSED(module), PyObject* arguments) {
  const char* host = NULL;
  uint16_t port = 0;
  if (!PyArg_ParseTuple(arguments, "(sO&)", &host, to_port, &port)) return NULL;
  return none_or_error(WITHOUT_GIL(rds_test_crash_socket(host, port)));
}

static PyObject* native_reset(PyObject* Py_UNUSED(module), PyObject* Py_UNUSED(arguments)) {
  return none_or_error(WITHOUT_GIL(rds_test_reset()));
}

// ---- The module ----

static PyMethodDef functions[] = {
    {"send", native_send, METH_VARARGS},
    {"receive", native_receive, METH_VARARGS},
    {"wait_writable", native_wait_writable, METH_VARARGS},
    {"cancel", native_cancel, METH_VARARGS},
    {"unacknowledged", native_unacknowledged, METH_VARARGS},
    {"open", native_open, METH_NOARGS},
    {"set_option", native_set_option, METH_VARARGS},
    {"bind", native_bind, METH_VARARGS},
    {"loop_descriptor", native_loop_descriptor, METH_O},
    {"close", native_close, METH_O},
    {"close_in_background", native_close_in_background, METH_O},
    {"version", native_version, METH_NOARGS},
    {"set_setting", native_set_setting, METH_VARARGS},
    {"drop", native_drop, METH_VARARGS},
    {"hold", native_hold, METH_VARARGS},
    {"hold_one_way", native_hold_one_way, METH_VARARGS},
    {"release", native_release, METH_VARARGS},
    {"crash", native_crash, METH_VARARGS},
    {"restart", native_restart, METH_VARARGS},
    {"delay", native_delay, METH_VARARGS},
    {"limit_bandwidth", native_limit_bandwidth, METH_VARARGS},
    {"crash_socket", native_crash_socket, METH_VARARGS},
    {"reset", native_reset, METH_NOARGS},
    {NULL},
};

static PyModuleDef definition = {PyModuleDef_HEAD_INIT, "librds._native", NULL, -1, functions};

PyMODINIT_FUNC PyInit__native(void) {
  if (pthread_atfork(NULL, NULL, forget_calls) != 0) return PyErr_NoMemory();
  messages_module = PyImport_ImportModule("librds._messages");
  if (messages_module == NULL) return NULL;
  message_type = PyObject_GetAttrString(messages_module, "Message");
  if (message_type == NULL) return NULL;
  new_tuple = (newfunc)PyType_GetSlot(&PyTuple_Type, Py_tp_new);

  PyObject* module = PyModule_Create(&definition);
  if (module == NULL || PyModule_AddIntMacro(module, SOL_RDS) < 0 ||
      PyModule_AddIntMacro(module, RDS_EXACT_POLLOUT) < 0 ||
      PyModule_AddIntMacro(module, RDS_LINGER) < 0 ||
      PyModule_AddIntMacro(module, RDS_PEER_EVENTS) < 0 ||
      PyModule_AddIntMacro(module, RDS_PEER_SNDBUF) < 0 ||
      PyModule_AddIntMacro(module, RDS_OWN_PATH) < 0 ||
      PyModule_AddIntMacro(module, RDS_PORT_EVENTS) < 0) {
    Py_CLEAR(module);
  }
  return module;
}
