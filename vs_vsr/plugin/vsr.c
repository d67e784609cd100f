/* Registers core.vsr and forwards to Python. It needs neither Python.h nor a link to libpython:
 * nine symbols of the stable ABI are looked up when a filter is called. */
#ifdef _WIN32
#include <windows.h>
#define PYTHON(name) ((void *)GetProcAddress(LoadLibraryA("python3.dll"), name))
#else
#define _GNU_SOURCE
#include <dlfcn.h>
#define PYTHON(name) dlsym(RTLD_DEFAULT, name)
#endif
#include <stdlib.h>

#include "VapourSynth4.h"
#include "VSHelper4.h"

/* vsr.OVSR(...) calls vs_vsr.plugin.dispatch("OVSR"), which hands a function to vsr.Bridge, which
 * calls it with the first call's arguments. So VapourSynth's own binding converts every value. */
typedef struct {
    const VSMap *in;
    VSMap *out;
    VSCore *core;
} Call;
static _Thread_local Call *pending;

/* An exception that Python let through, or an error that it worded for the user. */
static const char *failure(const VSMap *reply, const VSAPI *api) {
    int unset;
    const char *error = api->mapGetError(reply);
    return error ? error : api->mapGetData(reply, "error", 0, &unset);
}

static void VS_CC bridge(const VSMap *in, VSMap *out, void *data, VSCore *core, const VSAPI *api) {
    Call *call = pending;
    if (!call || call->core != core) {
        api->mapSetError(out, "vsr.Bridge is internal");
        return;
    }
    pending = NULL;
    VSFunction *function = api->mapGetFunction(in, "func", 0, NULL);
    VSMap *reply = api->createMap();
    api->callFunction(function, call->in, reply);
    const char *error = failure(reply, api);
    if (error)
        api->mapSetError(call->out, error);
    else
        api->copyMap(reply, call->out);
    api->freeMap(reply);
    api->freeFunction(function);
}

static void VS_CC forward(const VSMap *in, VSMap *out, void *name, VSCore *core, const VSAPI *api) {
    int (*ready)(void) = PYTHON("Py_IsInitialized");
    int (*ensure)(void) = PYTHON("PyGILState_Ensure");
    void (*release)(int) = PYTHON("PyGILState_Release");
    void *(*import)(const char *) = PYTHON("PyImport_ImportModule");
    void *(*method)(void *, const char *, const char *, ...) = PYTHON("PyObject_CallMethod");
    void *(*raised)(void) = PYTHON("PyErr_GetRaisedException");
    void *(*repr)(void *) = PYTHON("PyObject_Repr");
    const char *(*utf8)(void *, void *) = PYTHON("PyUnicode_AsUTF8AndSize");
    void (*decref)(void *) = PYTHON("Py_DecRef");
    if (!ready || !raised || !ready()) {
        api->mapSetError(out, "vsr: needs a host that runs Python 3.12 or later");
        return;
    }
    Call call = {in, out, core}, *outer = pending;
    int gil = ensure();
    void *module = import("vs_vsr.plugin");
    pending = &call;
    void *result = module ? method(module, "dispatch", "s", name) : NULL;
    pending = outer;
    if (!result) {
        void *exception = raised(), *text = repr(exception);
        const char *message = text ? utf8(text, NULL) : NULL;
        api->mapSetError(out, message ? message : "vsr: Python error");
        decref(raised());
        decref(text);
        decref(exception);
    }
    decref(result);
    decref(module);
    release(gil);
}

/* vsr.Serve(step, clip, like): a filter with the video info of `like`, whose logic is in Python.
 *   step(n)                    a request begins
 *   step(n, first, frames)     the source frames that it asked for
 *   step(n, failed=1)          it ends here, because one of those frames failed
 * The first two reply {"frame"}, {"first", "last"} to ask for source frames, or {"error"}. */
typedef struct {
    VSNode *source;
    VSFunction *step;
    VSVideoInfo info;
} Serve;

static const VSFrame *VS_CC serveFrame(int n, int reason, void *instance, void **scratch,
                                       VSFrameContext *context, VSCore *core, const VSAPI *api) {
    Serve *serve = instance;
    VSMap *in = api->createMap(), *reply = api->createMap();
    api->mapSetInt(in, "n", n, maReplace);
    if (reason == arError) {
        api->mapSetInt(in, "failed", 1, maReplace);
    } else if (reason == arAllFramesReady) {
        api->mapSetInt(in, "first", (intptr_t)scratch[0], maReplace);
        for (int i = (int)(intptr_t)scratch[0]; i <= (int)(intptr_t)scratch[1]; i++) {
            const VSFrame *frame = api->getFrameFilter(i, serve->source, context);
            api->mapConsumeFrame(in, "frames", frame, maAppend);
            api->releaseFrameEarly(serve->source, i, context); /* or it is held until n returns */
        }
    }
    api->callFunction(serve->step, in, reply);

    const VSFrame *frame = NULL;
    const char *error = failure(reply, api);
    int noFrame, noFirst, noLast;
    if (reason == arError) {
        error = NULL; /* The core passes the source's error on. */
    } else if (!error && (frame = api->mapGetFrame(reply, "frame", 0, &noFrame))) {
        const VSVideoFormat *format = api->getVideoFrameFormat(frame);
        if (!format || !vsh_isSameVideoFormat(format, &serve->info.format) ||
            api->getFrameWidth(frame, 0) != serve->info.width ||
            api->getFrameHeight(frame, 0) != serve->info.height) {
            api->freeFrame(frame); /* The core would abort the process. */
            frame = NULL;
            error = "vsr.Serve: step gave a frame of the wrong size or format";
        }
    } else if (!error) {
        int first = api->mapGetIntSaturated(reply, "first", 0, &noFirst);
        int last = api->mapGetIntSaturated(reply, "last", 0, &noLast);
        if (noFirst || noLast || first < 0 || last < first ||
            last >= api->getVideoInfo(serve->source)->numFrames) {
            error = "vsr.Serve: step gave neither a frame nor a range of source frames";
        } else {
            scratch[0] = (void *)(intptr_t)first;
            scratch[1] = (void *)(intptr_t)last;
            for (int i = first; i <= last; i++)
                api->requestFrameFilter(i, serve->source, context);
        }
    }
    if (error)
        api->setFilterError(error, context);
    api->freeMap(in);
    api->freeMap(reply);
    return frame;
}

static void VS_CC serveFree(void *instance, VSCore *core, const VSAPI *api) {
    Serve *serve = instance;
    api->freeFunction(serve->step);
    api->freeNode(serve->source);
    free(serve);
}

static void VS_CC serveCreate(const VSMap *in, VSMap *out, void *data, VSCore *core,
                              const VSAPI *api) {
    Serve *serve = malloc(sizeof *serve);
    if (!serve) {
        api->mapSetError(out, "vsr: out of memory");
        return;
    }
    VSNode *like = api->mapGetNode(in, "like", 0, NULL);
    serve->info = *api->getVideoInfo(like);
    api->freeNode(like);
    serve->source = api->mapGetNode(in, "clip", 0, NULL);
    serve->step = api->mapGetFunction(in, "step", 0, NULL);
    VSFilterDependency dependency = {serve->source, rpGeneral};
    api->createVideoFilter(out, "vsr", &serve->info, serveFrame, serveFree, fmUnordered,
                           &dependency, 1, serve, core);
}

/* A test holds these to the signatures in api.py. */
#define FIRST_ARGUMENTS "clip:vnode;width:int:opt;height:int:opt;"
#define GEOMETRY_ARGUMENTS                                                                  \
    "scale:float:opt;src_left:float:opt;src_top:float:opt;src_width:float:opt;"             \
    "src_height:float:opt;format:int:opt;sc:int:opt;sc_threshold:float:opt;"
#define RUNTIME_ARGUMENTS "tile:int[]:opt;tile_pad:int:opt;backend:data:opt;device:data:opt;fp16:int:opt;"
#define SHARED_ARGUMENTS                                                                    \
    "model:data:opt;sharpen:float:opt;denoise:float:opt;strength:float:opt;"                \
    GEOMETRY_ARGUMENTS "recenter:int:opt;" RUNTIME_ARGUMENTS "compile:int:opt;"
#define STABILIZER_ARGUMENTS "stabilize:float:opt;correct_colour:int:opt;"

VS_EXTERNAL_API(void) VapourSynthPluginInit2(VSPlugin *plugin, const VSPLUGINAPI *api) {
    api->configPlugin("vs_vsr.vsr", "vsr", "Multi-frame video super-resolution",
                      VS_MAKE_VERSION(0, 1), VS_MAKE_VERSION(4, 0), 0, plugin);
    api->registerFunction(
        "OVSR", FIRST_ARGUMENTS "mode:data:opt;" SHARED_ARGUMENTS "length:int:opt;warmup:int:opt;",
        "clip:vnode;", forward, "OVSR", plugin);
    api->registerFunction("TDAN", FIRST_ARGUMENTS SHARED_ARGUMENTS, "clip:vnode;", forward,
                          "TDAN", plugin);
    api->registerFunction("Model",
                          FIRST_ARGUMENTS "model:data:opt;" STABILIZER_ARGUMENTS GEOMETRY_ARGUMENTS
                              RUNTIME_ARGUMENTS,
                          "clip:vnode;", forward, "Model", plugin);
    api->registerFunction("Stabilize",
                          "clip:vnode;source:vnode;" STABILIZER_ARGUMENTS
                          "sc:int:opt;sc_threshold:float:opt;device:data:opt;",
                          "clip:vnode;", forward, "Stabilize", plugin);
    api->registerFunction("Bridge", "func:func;", "", bridge, NULL, plugin);
    api->registerFunction("Serve", "step:func;clip:vnode;like:vnode;", "clip:vnode;", serveCreate,
                          NULL, plugin);
}
