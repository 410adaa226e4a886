/* The agent runs at EL2, or at EL1 under a hypervisor. */
#if defined PRIVILEGE_REALM_EL1 || defined PRIVILEGE_SECURE_EL1
#define OWN(name) name##_el1
#else
#define OWN(name) name##_el2
#endif
