# For R8 and ProGuard. JNA finds these classes and their members by name.
-keep class com.sun.jna.** { *; }
-keep class gpir.ffi.** { *; }
# JNA refers to AWT, which Android lacks.
-dontwarn java.awt.**
