// What Python, Node and Java call in C. With -DADDON or -DJNI it is that runtime's kind of library.
#include "../burn.h"

FRAME void spin(void) { BURN(0.25); }

FRAME void relay(void (*callback)(void)) { callback(); }

#ifdef ADDON
#include <node_api.h>

FRAME static napi_value addon_spin(napi_env env, napi_callback_info info) {
  spin();
  return NULL;
}

FRAME static napi_value addon_relay(napi_env env, napi_callback_info info) {
  size_t count = 1;
  napi_value callback, receiver, result = NULL;
  napi_get_cb_info(env, info, &count, &callback, &receiver, NULL);
  napi_call_function(env, receiver, callback, 0, NULL, &result);
  return result;
}

NAPI_MODULE_INIT() {
  napi_property_descriptor functions[] = {{"spin", .method = addon_spin}, {"relay", .method = addon_relay}};
  napi_define_properties(env, exports, 2, functions);
  return exports;
}
#endif

#ifdef JNI
#include <jni.h>

JNIEXPORT void JNICALL Java_Known_spin(JNIEnv *env, jclass class, jboolean really) {
  if (really)
    spin();
}

JNIEXPORT void JNICALL Java_Known_relay(JNIEnv *env, jclass class, jint how) {
  (*env)->CallStaticVoidMethod(env, class, (*env)->GetStaticMethodID(env, class, "calledBack", "(I)V"), how);
}

static volatile int state;

// Stands still in one place, on the CPU, until it is let go.
JNIEXPORT void JNICALL Java_Known_stand(JNIEnv *env, jclass class) {
  for (state = 1; state == 1;)
    spin();
}

JNIEXPORT jint JNICALL Java_Known_state(JNIEnv *env, jclass class) { return state; }

JNIEXPORT void JNICALL Java_Known_letGo(JNIEnv *env, jclass class) { state = 2; }
#endif
